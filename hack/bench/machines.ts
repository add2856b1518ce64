// The parts of Karpenter and the kubelet, played by the benchmark.
import { NodeClaims } from '../../src/karpenter/claims.ts';
import type { KubeClient } from '../../src/kube/client/client.ts';
import { Csrs, pathOf } from '../../src/kube/objects/resources.ts';
import type { Cloud } from '../../src/sandbox/stand-ins/aws/cloud.ts';
import type { Instance } from '../../src/sandbox/stand-ins/aws/instances.ts';
import type { Tenant } from '../../src/sandbox/stand-ins/hypershift/tenant.ts';
import { claimOf, claimStatusOf, type CsrRequest } from './objects.ts';

export function launch(cloud: Cloud, { infraID }: Tenant): Instance {
  const tags = { [`kubernetes.io/cluster/${infraID}`]: 'owned', 'karpenter.sh/nodepool': 'default' };
  return cloud.launch({ tags });
}

export async function addClaim(guest: KubeClient, instance: Instance, isRegistered: boolean): Promise<void> {
  await guest.create(claimOf(instance));
  await reportOnClaim(guest, instance, isRegistered);
}

export async function reportOnClaim(
  guest: KubeClient,
  instance: Instance,
  isRegistered: boolean,
): Promise<void> {
  const status = claimStatusOf(instance, isRegistered);
  await guest.patch(NodeClaims, { name: instance.id }, { status }, 'status');
}

export async function submit(guest: KubeClient, { body, headers }: CsrRequest): Promise<void> {
  await guest.request('POST', pathOf(Csrs), body, headers);
}
