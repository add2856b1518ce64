import { pino } from 'pino';

/** The logger. It writes to standard error, so that standard output has only a command's result. */
export const log = pino(
  { base: null, timestamp: pino.stdTimeFunctions.isoTime, formatters: { level: (level) => ({ level }) } },
  process.stderr,
);
