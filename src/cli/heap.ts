import { setFlagsFromString } from 'node:v8';

/**
 * V8 lets a heap grow to four times what is live, and keeps it while the process idles, which is most of its life.
 * NODE_OPTIONS, with which the image bounds the young generation, does not take this flag.
 */
export function keepHeapSmall(): void {
  setFlagsFromString('--heap-growing-percent=40');
}
