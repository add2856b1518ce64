import { ANNOTATIONS } from '../../api/names.ts';
import type { Claim } from '../../contracts/claim.ts';
import type { Cloud } from '../../contracts/cloud.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { isExpiryDeferred, listClaims } from '../../karpenter/claims.ts';
import { digest } from '../../util/digest.ts';
import { someOf } from '../../util/text.ts';
import type { Context } from '../context.ts';
import type { Guest } from '../runtime/guest.ts';

/** The ids of the cluster's machines that no claim names. */
export async function unclaimedMachines(cloud: Cloud, claims: Claim[]): Promise<string[]> {
  const claimed = new Set(claims.map(({ providerID }) => providerID && cloud.machineID(providerID)));
  const launching = new Set(
    claims.filter(({ providerID }) => !providerID).map(({ metadata }) => metadata.name),
  );
  const machines = await cloud.listOwned();
  return machines
    .filter(
      ({ id, state, claimName = '' }) => state !== 'ending' && !claimed.has(id) && !launching.has(claimName),
    )
    .map(({ id }) => id)
    .sort();
}

/** A Karpenter that starts deletes all expired claims at once, and ends every tagged machine that has no claim. */
export async function checkStartIsSafe(
  { cluster, provisioner, clock }: Context,
  guest: Guest,
  cloud: Cloud,
): Promise<void> {
  const claims = await listClaims(guest.client);
  const expired = claims
    .filter(({ deleting, expiresAt = Infinity }) => !deleting && expiresAt <= clock.now())
    .filter((claim) => !isExpiryDeferred(claim))
    .map(({ metadata }) => metadata.name)
    .sort();
  const unclaimed = await unclaimedMachines(cloud, claims);

  const losses = [
    ...(expired.length > 0 ? [`delete expired NodeClaims (${someOf(expired)})`] : []),
    ...(unclaimed.length > 0 ? [`end machines that have no NodeClaim (${someOf(unclaimed)})`] : []),
  ];
  // The code is a digest of these nodes, so an old acknowledgement does not accept the loss of others.
  const code = digest([expired, unclaimed], 8);
  if (losses.length === 0 || provisioner?.metadata.annotations[ANNOTATIONS.acknowledge] === code) return;
  throw new ConditionError(
    'StartHeld',
    `on starting, Karpenter would ${losses.join(' and ')}. To accept that: ${acknowledgement(cluster, code)}`,
    { retry: true },
  );
}

/** The command with which an admin lets a Karpenter start that is being held back. */
export function acknowledgement({ namespace, name }: HostedCluster, code: string): string {
  return `kubectl -n ${namespace} annotate --overwrite autoprovisioner ${name} ${ANNOTATIONS.acknowledge}=${code}`;
}
