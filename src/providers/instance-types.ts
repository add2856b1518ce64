import type { Capacity, InstanceTypes } from '../contracts/capacity.ts';

/** A type that the cloud did not have is asked for again after this long. */
const UNKNOWN_MS = 10 * 60_000;
const COMPLETE_MS = 24 * 3600_000;

/** Fetches the named types, or else all. It may give more than it was asked for. */
export type FetchTypes = (names: string[] | undefined) => Promise<[string, Capacity][]>;

interface Region {
  types: Map<string, Capacity>;
  completeAt: number;
  askedAt: Map<string, number>;
  fetching?: Promise<unknown> | undefined;
}

/** The sizes of one cloud's instance types. All clusters of a region share them, since the whole list is large. */
export class InstanceTypeCatalog {
  readonly #regions = new Map<string, Region>();

  async get(
    name: string,
    wanted: { names: string[]; all: boolean; now: number },
    fetch: FetchTypes,
  ): Promise<InstanceTypes> {
    const { names, all, now } = wanted;
    const region: Region = this.#regions.get(name) ?? {
      types: new Map(),
      completeAt: -Infinity,
      askedAt: new Map(),
    };
    this.#regions.set(name, region);
    const missing = (): string[] =>
      names.filter(
        (type) => !region.types.has(type) && now - (region.askedAt.get(type) ?? -Infinity) > UNKNOWN_MS,
      );
    const needsAll = (): boolean => all && now - region.completeAt > COMPLETE_MS;
    // Another cluster's call may bring the answer. If that call fails, this cluster tries with its own role.
    if (needsAll() || missing().length > 0) await region.fetching?.catch(() => undefined);
    const [asked, isAll] = [missing(), needsAll()];
    if (!isAll && asked.length === 0) return region.types;

    const fetching = fetch(isAll ? undefined : asked).then((fetched) => {
      region.types = new Map([...region.types, ...fetched]);
      for (const type of asked) region.askedAt.set(type, now);
      if (isAll) region.completeAt = now;
    });
    region.fetching = fetching;
    await fetching;
    return region.types;
  }
}
