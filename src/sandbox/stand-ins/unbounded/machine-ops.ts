// A stand-in for Unbounded's two CRDs, the controller that serves allocations, and the hosts that it launches.
import * as z from 'zod';
import { ignoring } from '../../../kube/client/errors.ts';
import { Metadata } from '../../../kube/objects/metadata.ts';
import {
  keyOf,
  manifest,
  Nodes,
  Pods,
  resource,
  type Manifest,
  type Resource,
} from '../../../kube/objects/resources.ts';
import type { Cluster } from '../../servers/cluster.ts';
import { openCrd } from '../hypershift/api.ts';
import { condition, Loop, TimedConditions, withConditions, type Report } from '../loop.ts';
import { confirmDeletion, Pod, Taints } from '../pods.ts';

export const MachineClasses = resource('unbounded-cloud.io/v1alpha3', 'MachineClass');
export const MachineAllocations = resource('unbounded-cloud.io/v1alpha3', 'MachineAllocation');
const ALLOCATION_FINALIZER = 'unbounded-cloud.io/machineallocation';

export const Allocation = z.object({
  metadata: Metadata,
  spec: z.object({
    lifecycle: z.enum(['Active', 'Released']).default('Active'),
    nodeTemplate: z.object({ startupTaints: Taints }).optional(),
  }),
  status: z.looseObject({ providerID: z.string().optional(), conditions: TimedConditions }).prefault({}),
});
type Allocation = z.infer<typeof Allocation>;

/** Takes any fields, since Unbounded's own files are not at hand. */
export function unboundedCrd(kind: Resource): Manifest {
  return openCrd(kind, 'Cluster');
}

export class MachineOps {
  /** The Node name of each host that is held, by allocation name. One that stays here has leaked. */
  readonly hosts = new Map<string, string>();
  readonly #loop: Loop;
  readonly #kubelets: Loop;

  private constructor(guest: Cluster, report: Report) {
    this.#loop = new Loop(guest.client, report, async (name) => {
      const allocation = allocations.get(name);
      // Without a template it is a test's own, and no host is wanted.
      if (allocation?.spec.nodeTemplate) await this.#serve(allocation);
    });
    const allocations = this.#loop.watch(
      { resource: MachineAllocations, schema: Allocation },
      ({ metadata }) => [metadata.name],
    );
    this.#kubelets = new Loop(guest.client, report, async (key) => {
      const pod = pods.get(key);
      const isOnHost = [...this.hosts.values()].includes(pod?.spec.nodeName ?? '');
      if (pod?.metadata.deletionTimestamp && isOnHost) await confirmDeletion(this.#kubelets.client, pod);
    });
    const pods = this.#kubelets.watch({ resource: Pods, schema: Pod }, ({ metadata }) => [keyOf(metadata)]);
  }

  /** Installs the CRDs and a MachineClass `default`. */
  static async start(guest: Cluster, report: Report): Promise<MachineOps> {
    const spec = { siteRef: { name: 'sandbox' }, provider: 'stand-in' };
    await guest.apply([
      ...[MachineClasses, MachineAllocations].map(unboundedCrd),
      manifest(MachineClasses, { name: 'default' }, { spec }),
    ]);
    return new MachineOps(guest, report);
  }

  stop(): void {
    this.#loop.stop();
    this.#kubelets.stop();
  }

  async #serve(allocation: Allocation): Promise<void> {
    const { metadata, spec, status } = allocation;
    const mark = (types: string[], fields = {}): Promise<void> => {
      const updates = types.map((type) => condition(type, true));
      const conditions = withConditions(status.conditions, updates);
      return this.#loop.setStatus(MachineAllocations, allocation, { ...fields, conditions });
    };

    if (spec.lifecycle === 'Released') {
      this.hosts.delete(metadata.name);
      if (!metadata.deletionTimestamp) await mark(['Released']);
      else await this.#loop.removeFinalizer(MachineAllocations, metadata, ALLOCATION_FINALIZER);
    } else if (metadata.deletionTimestamp) {
      await mark(['Fenced']);
    } else if (!metadata.finalizers.includes(ALLOCATION_FINALIZER)) {
      await this.#loop.addFinalizer(MachineAllocations, metadata, ALLOCATION_FINALIZER);
    } else if (!status.providerID) {
      const providerID = `unbounded:///machineallocations/${metadata.uid}`;
      const name = `host-${metadata.uid.slice(0, 8)}`;
      this.hosts.set(metadata.name, name);
      await this.#join(name, { providerID, taints: spec.nodeTemplate?.startupTaints });
      await mark(['Allocated', 'Registered'], { providerID, nodeRef: { name } });
    }
  }

  /** Unbounded joins its hosts itself, so only the result is played. */
  async #join(name: string, spec: object): Promise<void> {
    const capacity = { cpu: '4', memory: '16Gi', pods: '110' };
    const conditions = withConditions([], [condition('Ready', true, 'KubeletReady')]);
    const node = manifest(Nodes, { name }, { spec, status: { capacity, allocatable: capacity, conditions } });
    await ignoring([409], this.#loop.client.create(node));
  }
}
