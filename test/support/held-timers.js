// Loaded into an operator with --import. No request or ping times out, and one long wait ends on SIGUSR2.
const REQUEST_AND_PING_MS = 15_000;
const LONG_WAIT_MS = Number(process.env.HELD_WAIT_MS);
const NEVER_MS = 3600_000;
const { setTimeout, setInterval, clearTimeout } = globalThis;
const deadlines = new Map();
const held = (ms) => (ms === REQUEST_AND_PING_MS || ms === LONG_WAIT_MS ? NEVER_MS : ms);

globalThis.setInterval = (work, ms, ...rest) => setInterval(work, held(ms), ...rest);
globalThis.setTimeout = (work, ms, ...rest) => {
  const timer = setTimeout(work, held(ms), ...rest);
  if (ms === LONG_WAIT_MS) deadlines.set(timer, work);
  return timer;
};
globalThis.clearTimeout = (timer) => {
  deadlines.delete(timer);
  clearTimeout(timer);
};
process.on('SIGUSR2', () => {
  for (const work of deadlines.values()) work();
});
