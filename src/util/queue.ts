import { performance } from 'node:perf_hooks';
import { backoffMs } from './backoff.ts';
import { systemClock, type Clock, type Timer } from './clock.ts';
import { contain } from './contain.ts';

export interface QueueOptions {
  clock?: Clock;
  concurrency: number;
  /** Work that has run this long, while the event loop is mostly idle, stops counting against `concurrency`. */
  slowAfterMs?: number;
  /** Resolves to the milliseconds after which the key should run again, if it should. */
  work(key: string): Promise<number | undefined>;
  onError(error: unknown, key: string): void;
}

const SPARE_TIME_BELOW = 0.3;
/** Work that has run this long stops counting against `concurrency`, however busy the process is. */
const STUCK_MS = 5000;
// Node fires a timer at once if its delay is longer than this.
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/**
 * Runs work by key. Requests for a waiting key merge, a key never runs twice at once,
 * and a key that fails is retried with backoff.
 */
export class WorkQueue {
  readonly #options: QueueOptions;
  readonly #clock: Clock;
  readonly #waiting = new Set<string>();
  readonly #running = new Set<string>();
  readonly #slow = new Set<string>();
  readonly #askedWhileRunning = new Set<string>();
  readonly #timers = new Map<string, Timer>();
  readonly #failures = new Map<string, number>();
  #dispatchScheduled = false;
  #stopped = false;

  constructor(options: QueueOptions) {
    this.#options = options;
    this.#clock = options.clock ?? systemClock;
  }

  get depth(): number {
    return this.#waiting.size + this.#askedWhileRunning.size;
  }

  add(key: string): void {
    if (this.#stopped) return;
    this.#cancelTimer(key);
    if (this.#running.has(key)) {
      this.#askedWhileRunning.add(key);
      return;
    }
    this.#waiting.add(key);
    this.#scheduleDispatch();
  }

  /** Forgets a key that is not running. */
  remove(key: string): void {
    this.#cancelTimer(key);
    this.#waiting.delete(key);
    this.#failures.delete(key);
  }

  stop(): void {
    this.#stopped = true;
    this.#waiting.clear();
    for (const timer of this.#timers.values()) timer.cancel();
  }

  #cancelTimer(key: string): void {
    this.#timers.get(key)?.cancel();
    this.#timers.delete(key);
  }

  /** Dispatching between I/O turns merges a burst of events, and lets other queues run. */
  #scheduleDispatch(): void {
    if (this.#dispatchScheduled) return;
    this.#dispatchScheduled = true;
    setImmediate(() => {
      this.#dispatchScheduled = false;
      for (const key of this.#waiting) {
        if (this.#running.size - this.#slow.size >= this.#options.concurrency) break;
        this.#waiting.delete(key);
        void this.#run(key);
      }
    });
  }

  async #run(key: string): Promise<void> {
    this.#running.add(key);
    const slowTimer = this.#watchForSlowness(key);
    const againInMs = await this.#attempt(key);
    slowTimer?.cancel();
    this.#slow.delete(key);
    this.#running.delete(key);
    if (this.#stopped) return;

    if (this.#askedWhileRunning.delete(key)) {
      this.#waiting.add(key);
    } else if (againInMs !== undefined) {
      const timer = this.#clock.after(Math.min(againInMs, LONGEST_TIMER_MS), () => this.add(key));
      this.#timers.set(key, timer);
    }
    if (this.#waiting.size > 0) this.#scheduleDispatch();
  }

  /** In a busy process all work is slow, and more of it at once would only delay the renewal of Leases. */
  #watchForSlowness(key: string): Timer | undefined {
    const { slowAfterMs } = this.#options;
    if (slowAfterMs === undefined) return undefined;
    const startedAt = this.#clock.monotonic();
    let before = performance.eventLoopUtilization();
    return this.#clock.every(slowAfterMs, () => {
      const { utilization } = performance.eventLoopUtilization(before);
      before = performance.eventLoopUtilization();
      if (utilization > SPARE_TIME_BELOW && this.#clock.monotonic() - startedAt < STUCK_MS) return;
      this.#slow.add(key);
      this.#scheduleDispatch();
    });
  }

  async #attempt(key: string): Promise<number | undefined> {
    try {
      const againInMs = await this.#options.work(key);
      this.#failures.delete(key);
      return againInMs;
    } catch (error) {
      if (this.#stopped) return undefined;
      const failures = (this.#failures.get(key) ?? 0) + 1;
      this.#failures.set(key, failures);
      contain('the report of a failure', () => this.#options.onError(error, key));
      return backoffMs(failures);
    }
  }
}

/** The shortest of the delays that are given. */
export function soonest(...delays: (number | undefined)[]): number | undefined {
  const given = delays.filter((delay) => delay !== undefined);
  return given.length > 0 ? Math.min(...given) : undefined;
}
