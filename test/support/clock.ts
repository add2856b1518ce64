import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Clock, Timer } from '../../src/util/clock.ts';

interface Scheduled {
  dueAt: number;
  fire(): void;
}

const START = Date.UTC(2030, 0, 1);
/** Work that a timer starts may yield to the event loop a few times before it sets its next timer. */
const TURNS_TO_SETTLE = 4;

/** A clock that stands still until a test advances it. */
export class SteppedClock implements Clock {
  readonly #scheduled = new Set<Scheduled>();
  #elapsedMs = 0;

  now(): number {
    return START + Math.floor(this.#elapsedMs);
  }

  monotonic(): number {
    return this.#elapsedMs;
  }

  after(ms: number, work: () => void): Timer {
    const entry = { dueAt: 0, fire: work };
    let isCancelled = false;
    const timer = {
      cancel: (): void => {
        isCancelled = true;
        this.#scheduled.delete(entry);
      },
      refresh: (): void => {
        // As in Node, no timer waits for less than a millisecond.
        entry.dueAt = this.#elapsedMs + Math.max(1, ms);
        if (!isCancelled) this.#scheduled.add(entry);
      },
    };
    timer.refresh();
    return timer;
  }

  every(ms: number, work: () => void): Timer {
    const timer = this.after(ms, () => {
      timer.refresh();
      work();
    });
    return timer;
  }

  sleep(ms: number, { signal }: { signal?: AbortSignal | undefined } = {}): Promise<void> {
    return new Promise((resolve, reject) => {
      const abort = (): void => {
        timer.cancel();
        reject(new DOMException('The operation was aborted', 'AbortError'));
      };
      const timer = this.after(ms, () => {
        signal?.removeEventListener('abort', abort);
        resolve();
      });
      if (signal?.aborted) abort();
      else signal?.addEventListener('abort', abort, { once: true });
    });
  }

  /** Fires the timers that fall due, in order. The promises that one starts settle before the next fires. */
  async advance(ms: number): Promise<void> {
    const until = this.#elapsedMs + ms;
    await settle();
    for (let next = this.#nextDue(until); next; next = this.#nextDue(until)) {
      this.#scheduled.delete(next);
      this.#elapsedMs = next.dueAt;
      next.fire();
      await settle();
    }
    this.#elapsedMs = until;
  }

  #nextDue(until: number): Scheduled | undefined {
    return [...this.#scheduled].filter(({ dueAt }) => dueAt <= until).sort((a, b) => a.dueAt - b.dueAt)[0];
  }
}

async function settle(): Promise<void> {
  for (let turn = 0; turn < TURNS_TO_SETTLE; turn += 1) await nextTurn();
}
