import type { Clock } from '../../util/clock.ts';
import type { SizedMachine } from './census.ts';

const HOUR_MS = 3600_000;

/** Adds up the vCPU-hours of one cluster's running machines, by capacity type. */
export class UsageMeter {
  readonly #clock: Clock;
  readonly #hours = new Map<string, number>();
  #vCPUs = new Map<string, number>();
  #since: number;

  constructor(clock: Clock) {
    this.#clock = clock;
    this.#since = clock.monotonic();
  }

  set(machines: SizedMachine[]): void {
    this.#catchUp();
    this.#vCPUs = new Map();
    for (const { capacityType = 'on-demand', size, state } of machines) {
      if (state === 'live') this.#vCPUs.set(capacityType, (this.#vCPUs.get(capacityType) ?? 0) + size.cpu);
    }
  }

  vCPUHours(): ReadonlyMap<string, number> {
    this.#catchUp();
    return this.#hours;
  }

  #catchUp(): void {
    const now = this.#clock.monotonic();
    for (const [capacityType, vCPUs] of this.#vCPUs)
      this.#hours.set(
        capacityType,
        (this.#hours.get(capacityType) ?? 0) + (vCPUs * (now - this.#since)) / HOUR_MS,
      );
    this.#since = now;
  }
}
