import * as z from 'zod';
import type { Cloud, Machine, PreflightFailure } from '../../contracts/cloud.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { CloudScope } from '../../contracts/provider.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { ignoring } from '../../kube/client/errors.ts';
import { Identified } from '../../kube/objects/metadata.ts';
import { Crds } from '../../kube/objects/resources.ts';
import { Cache } from '../../kube/runtime/cache.ts';
import { messageOf } from '../../util/errors.ts';
import { BaseCloud, forEachDespiteErrors } from '../base-cloud.ts';
import { Allocation, allocationUID, GROUP, MachineAllocations, MachineClasses } from './allocation.ts';

const WATCH = {
  resource: MachineAllocations,
  schema: Allocation,
  limit: 25_000,
  byteLimit: 16 * 1024 * 1024,
  optional: true,
};
/** Lists are rate-limited, because each one makes us parse every allocation. */
const LIST_RATE = { burst: 20, perSecond: 1 };

const Discovery = z.object({ resources: z.array(z.object({ name: z.string() })) });

/** Unbounded's record of its machines is in the guest. Karpenter cannot write the status that we read. */
export class AllocationCloud extends BaseCloud implements Cloud {
  readonly machineID = allocationUID;
  #guest: KubeClient | undefined;
  #allocations: Cache<Allocation> | undefined;

  constructor(scope: CloudScope) {
    super(scope, LIST_RATE);
    scope.signal.addEventListener('abort', () => this.useGuest(undefined));
  }

  useGuest(client: KubeClient | undefined): void {
    if (client === this.#guest) return;
    this.#guest = client;
    this.#allocations?.stop();
    this.#allocations = undefined;
  }

  async probe(): Promise<void> {
    await this.listOwned();
  }

  /** Reads from a watch, since a joining machine is looked up again and again until it has a name. */
  async describe(ids: string[]): Promise<Machine[]> {
    const watch = (guest: KubeClient): Promise<Cache<Allocation>> =>
      (this.#allocations ??= new Cache(guest, WATCH)).current();
    const allocations = await this.announcing(() => this.#call('unbounded:WatchAllocations', watch));
    const wanted = new Set(ids);
    return allocations.values().flatMap(({ machine }) => (wanted.has(machine.id) ? machine : []));
  }

  async listOwned(): Promise<Machine[]> {
    return (await this.#owned()).map(({ machine }) => machine);
  }

  async terminate(machines: Machine[]): Promise<void> {
    const ids = new Set(machines.map(({ id }) => id));
    const due = (await this.#owned()).filter(({ machine }) => ids.has(machine.id));
    await forEachDespiteErrors(due, ({ metadata, machine }) =>
      this.#call('unbounded:ReleaseAllocation', async (guest) => {
        const patch = { metadata: { uid: machine.id }, spec: { lifecycle: 'Released' } };
        await ignoring([404], guest.patch(MachineAllocations, metadata, patch));
        await guest.delete(MachineAllocations, metadata, { uid: machine.id });
      }),
    );
  }

  preflight(): Promise<PreflightFailure | undefined> {
    return this.#call('unbounded:CheckGuest', async (guest) => {
      const { apiVersion } = MachineAllocations;
      const found = await ignoring([404], guest.request('GET', `/apis/${apiVersion}`));
      const served = found === undefined ? [] : Discovery.parse(found).resources.map(({ name }) => name);
      const missing = [MachineClasses, MachineAllocations].filter(({ plural }) => !served.includes(plural));
      if (missing.length === 0) return undefined;
      const names = missing.map(({ plural }) => `${plural}.${GROUP}`).join(' and ');
      const message = `the guest does not serve ${names} as ${apiVersion}`;
      return {
        problem: new ConditionError('UnboundedCrdsMissing', message, { retry: true }),
        mustStop: false,
      };
    });
  }

  protected explain(action: string, error: unknown): string {
    return `${action} in the guest failed: ${messageOf(error)}`;
  }

  async #owned(): Promise<Allocation[]> {
    await this.listBudget.take(this.scope.signal);
    const allocations = await this.#call('unbounded:ListAllocations', async (guest) => {
      const listed = await ignoring([404], guest.list(MachineAllocations, Allocation));
      // If the CRD exists but serves another version, there may be hosts that we cannot see.
      if (!listed && (await guest.get(Crds, { name: `${MachineAllocations.plural}.${GROUP}` }, Identified))) {
        throw new Error(`its CRD does not serve ${MachineAllocations.apiVersion}`);
      }
      return listed;
    });
    return (allocations ?? []).filter(({ machine }) => machine.owned && machine.state !== 'ended');
  }

  #call<T>(action: string, send: (guest: KubeClient) => Promise<T>): Promise<T> {
    return this.makeCall(action, () => {
      if (!this.#guest) throw new Error('its API server cannot be reached');
      return send(this.#guest);
    });
  }
}
