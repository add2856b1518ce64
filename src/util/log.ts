import { pino } from 'pino';

/** The process's one log, on standard error so that standard output holds only a command's result. */
export const log = pino(
  { base: null, timestamp: pino.stdTimeFunctions.isoTime, formatters: { level: (level) => ({ level }) } },
  process.stderr,
);
