// Loaded into an operator with --import. No request or ping times out, and the long waits end on SIGUSR2.
const REQUEST_AND_PING_MS = 15_000;
// A pass's deadline, and the wait before a refusal is reported again.
const LONG_WAITS_MS = [180_000, 1200_000];
const NEVER_MS = 3600_000;
const { setTimeout, setInterval, clearTimeout } = globalThis;
const deadlines = new Map();
const held = (ms) => (ms === REQUEST_AND_PING_MS || LONG_WAITS_MS.includes(ms) ? NEVER_MS : ms);

globalThis.setInterval = (work, ms, ...rest) => setInterval(work, held(ms), ...rest);
globalThis.setTimeout = (work, ms, ...rest) => {
  const timer = setTimeout(work, held(ms), ...rest);
  if (LONG_WAITS_MS.includes(ms)) deadlines.set(timer, work);
  return timer;
};
globalThis.clearTimeout = (timer) => {
  deadlines.delete(timer);
  clearTimeout(timer);
};
process.on('SIGUSR2', () => {
  for (const work of deadlines.values()) work();
});
