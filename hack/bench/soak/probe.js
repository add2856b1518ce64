// Loaded into the operator ahead of its own code. On SIGUSR2 it prints the heap and the timers that are alive.
import { createHook } from 'node:async_hooks';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

setFlagsFromString('--expose-gc');
const collectGarbage = runInNewContext('gc');

// Node's own list of active resources leaves out timers that are unref'd.
const timers = new Set();
createHook({
  init: (id, type) => type === 'Timeout' && timers.add(id),
  destroy: (id) => timers.delete(id),
}).enable();

process.on('SIGUSR2', () => {
  collectGarbage();
  collectGarbage();
  const heapMiB = process.memoryUsage().heapUsed / 2 ** 20;
  console.log(`probe ${JSON.stringify({ heapMiB, timers: timers.size })}`);
});
