import { ignoring } from '../../../kube/client/errors.ts';
import { manifest } from '../../../kube/objects/resources.ts';
import type { Sandbox } from '../../sandbox.ts';
import type { NodeClaim } from '../karpenter/api.ts';
import { startCore, type Driver } from '../karpenter/core.ts';
import { Allocation, MachineAllocations, MachineClasses } from './machine-ops.ts';

/** The sandbox runs its stand-in for images of this name, whatever their tag. */
export const UNBOUNDED_REPOSITORY = 'images.example/unbounded-karpenter';
/** For `karpenter.image`. */
export const UNBOUNDED_IMAGE = `${UNBOUNDED_REPOSITORY}:sandbox`;

function allocationOf({ metadata }: NodeClaim): { name: string } {
  return { name: `nodeclaim-${metadata.uid}` };
}

const driver: Driver = {
  nodeClasses: MachineClasses,
  instanceType: 'stand-in',

  async launch(claim, guest) {
    const { name, uid, labels } = claim.metadata;
    const existing = await guest.get(MachineAllocations, allocationOf(claim), Allocation);
    if (existing) return existing.status.providerID;
    const spec = {
      consumerRef: { apiGroup: 'karpenter.sh', kind: 'NodeClaim', name, uid },
      classRef: { name: claim.spec.nodeClassRef.name },
      nodeTemplate: { labels, startupTaints: [{ key: 'karpenter.sh/unregistered', effect: 'NoExecute' }] },
    };
    await guest.create(manifest(MachineAllocations, allocationOf(claim), { spec }));
    return undefined;
  },

  async end(claim, guest) {
    await guest.delete(MachineAllocations, allocationOf(claim));
    const release = guest.patch(MachineAllocations, allocationOf(claim), { spec: { lifecycle: 'Released' } });
    return (await ignoring([404], release)) === undefined;
  },
};

/** Has the sandbox run a stand-in for Unbounded's Karpenter, which has only what its pod is given. */
export function plugUnboundedInto({ workloads, problems }: Sandbox): void {
  const others = workloads.launcher;
  workloads.launcher = (launch) =>
    launch.image.startsWith(`${UNBOUNDED_REPOSITORY}:`)
      ? startCore(launch, driver, (message) => problems.add(`unbounded: ${message}`))
      : others(launch);
}
