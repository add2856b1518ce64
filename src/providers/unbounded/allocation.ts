// What a MachineAllocation says about a machine. Pure.
import * as z from 'zod';
import type { Machine } from '../../contracts/cloud.ts';
import { Conditions, Identity, isTrue } from '../../kube/objects/metadata.ts';
import { resource } from '../../kube/objects/resources.ts';
import { Time } from '../../util/schemas.ts';

export const GROUP = 'unbounded-cloud.io';
export const MachineClasses = resource(`${GROUP}/v1alpha3`, 'MachineClass');
export const MachineAllocations = resource(`${GROUP}/v1alpha3`, 'MachineAllocation');

/** Karpenter names an allocation after the uid of its claim. */
export const NAME_PREFIX = 'nodeclaim-';
export const CONSUMER = { apiGroup: 'karpenter.sh', kind: 'NodeClaim' };
const PROVIDER_ID = /^unbounded:\/\/\/machineallocations\/([-0-9a-f]{36})$/;

const AllocationObject = z.object({
  metadata: Identity.extend({
    uid: z.string(),
    creationTimestamp: Time,
    deletionTimestamp: z.string().optional(),
  }),
  spec: z
    .object({
      consumerRef: z
        .object({
          apiGroup: z.string(),
          kind: z.string(),
          name: z.string().max(253).catch(''),
          uid: z.string(),
        })
        .partial()
        .default({}),
      lifecycle: z.string().optional(),
    })
    .prefault({}),
  status: z
    .object({
      nodeRef: z.object({ name: z.string().max(253).optional().catch(undefined) }).optional(),
      failureReason: z.string().optional(),
      conditions: Conditions,
    })
    .prefault({}),
});

export const Allocation = AllocationObject.transform((object) => {
  const { name, resourceVersion, uid, creationTimestamp } = object.metadata;
  const { apiGroup, kind, uid: claimUID = '' } = object.spec.consumerRef;
  const nodeName = object.status.nodeRef?.name;
  const names = nodeName ? [nodeName] : [];
  const machine: Machine = {
    id: uid,
    state: stateOf(object),
    owned: apiGroup === CONSUMER.apiGroup && kind === CONSUMER.kind && name === NAME_PREFIX + claimUID,
    launchedAt: Date.parse(creationTimestamp),
    claimName: object.spec.consumerRef.name,
    nodeNames: names,
    dnsNames: names,
    // An allocation lists no addresses, so no certificate for an address is approved.
    addresses: [],
  };
  return { metadata: { name, resourceVersion }, machine };
});
export type Allocation = z.infer<typeof Allocation>;

/** Deleting an allocation only fences its host. Releasing it is what frees the host. */
function stateOf({ metadata, spec, status }: z.infer<typeof AllocationObject>): Machine['state'] {
  if (isTrue(status.conditions, 'Released')) return 'ended';
  if (spec.lifecycle === 'Released') return 'ending';
  const isFenced = metadata.deletionTimestamp !== undefined || isTrue(status.conditions, 'Fenced');
  return isFenced || status.failureReason ? 'stopped' : 'live';
}

export function allocationUID(providerID: string): string | undefined {
  return PROVIDER_ID.exec(providerID)?.[1];
}
