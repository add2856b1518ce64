import { ANNOTATIONS } from '../../api/names.ts';
import type { Claim } from '../../contracts/claim.ts';
import type { Cloud } from '../../contracts/cloud.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { listClaims } from '../../karpenter/claims.ts';
import { refusesLaunch } from '../../karpenter/launch-policy.ts';
import { digest } from '../../util/digest.ts';
import { someOf } from '../../util/text.ts';
import type { Context } from '../context.ts';
import type { Guest } from '../runtime/guest.ts';
import { deferAllExpiries } from './expiry.ts';

/** No class can have this name, so the gate always refuses it. */
const NO_CLASS = '-';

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

/** A Karpenter that starts ends every tagged machine that has no claim, and deletes all expired claims at once. */
export async function prepareStart(
  { cluster, provisioner, clock }: Context,
  guest: Guest,
  cloud: Cloud,
): Promise<void> {
  const claims = await listClaims(guest.client);
  const unclaimed = await unclaimedMachines(cloud, claims);
  // The code is a digest of these machines, so an old acknowledgement does not accept the loss of others.
  const code = digest(unclaimed, 8);
  if (unclaimed.length > 0 && provisioner?.metadata.annotations[ANNOTATIONS.acknowledge] !== code) {
    const loss = `on starting, Karpenter would end machines that have no NodeClaim (${someOf(unclaimed)})`;
    throw new ConditionError('StartHeld', `${loss}. To accept that: ${acknowledgement(cluster, code)}`, {
      retry: true,
    });
  }

  // The launch gate lets expired nodes go a few at a time, once they are marked and its policy is in force.
  const isAnyExpired = claims.some(
    (claim) => claim.nodeName && !claim.deleting && (claim.expiresAt ?? Infinity) <= clock.now(),
  );
  if (!isAnyExpired) return;
  if (!(await refusesLaunch(guest.client, NO_CLASS)))
    throw new ConditionError('Waiting', 'the launch gate, which keeps expired nodes, is not in force yet', {
      retry: true,
    });
  await deferAllExpiries(guest, claims);
}

/** The command with which an admin lets a Karpenter start that is being held back. */
export function acknowledgement({ namespace, name }: HostedCluster, code: string): string {
  return `kubectl -n ${namespace} annotate --overwrite autoprovisioner ${name} ${ANNOTATIONS.acknowledge}=${code}`;
}
