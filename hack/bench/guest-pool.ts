import pMap from 'p-map';
import type { Cluster } from '../../src/sandbox/servers/cluster.ts';
import type { Tenant } from '../../src/sandbox/stand-ins/hypershift/tenant.ts';
import { LightGuests } from './light/guests.ts';
import { writesTo, type Rig } from './rig.ts';

export type GuestKind = 'light' | 'real';

/** The served clusters of a rig, all with one kind of guest. */
export class GuestPool {
  readonly tenants: Tenant[] = [];
  readonly #rig: Rig;
  readonly #light: LightGuests | undefined;

  private constructor(rig: Rig, light: LightGuests | undefined) {
    this.#rig = rig;
    this.#light = light;
  }

  static async start(rig: Rig, kind: GuestKind): Promise<GuestPool> {
    return new GuestPool(rig, kind === 'light' ? await LightGuests.start() : undefined);
  }

  async growTo(size: number): Promise<void> {
    const names = Array.from({ length: size }, (_, index) => `c${index}`).slice(this.tenants.length);
    const add = async (name: string): Promise<Tenant> =>
      this.#rig.addCluster(name, await this.#light?.add(name));
    this.tenants.push(...(await pMap(names, add, { concurrency: this.#light ? 16 : 4 })));
  }

  /** The function that it resolves to gives the operator's writes since, by resource, on every server. */
  async countWrites(): Promise<() => Promise<Map<string, number>>> {
    const before = await this.#writes();
    return async () => {
      const counts = new Map<string, number>();
      const since = (await this.#writes()).flatMap((writes, server) => writes.slice(before[server]?.length));
      for (const resource of since) counts.set(resource, (counts.get(resource) ?? 0) + 1);
      return counts;
    };
  }

  async close(): Promise<void> {
    if (!this.#light) return;
    for (const { guest } of this.tenants) guest.client.close();
    await this.#light.close();
  }

  #writes(): Promise<string[][]> {
    const real: Cluster[] = this.#light ? [] : this.tenants.map(({ guest }) => guest);
    const light = this.#light ? [this.#light.writes()] : [];
    return Promise.all([writesTo(this.#rig.sandbox.management), ...light, ...real.map(writesTo)]);
  }
}
