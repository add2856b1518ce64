import pMap from 'p-map';
import { asValue, Blocked } from '../../contracts/blocked.ts';
import type { Claim } from '../../contracts/claim.ts';
import type { Cloud, Machine } from '../../contracts/cloud.ts';
import { ignoring, messageOf } from '../../kube/errors.ts';
import { someOf, timestamp } from '../../kube/text.ts';
import { listClaims, NodeClaims, TERMINATION_DEADLINE } from '../../providers/karpenter/claims.ts';
import { wantedImage } from '../../providers/karpenter/workload.ts';
import type { Guest } from '../guest.ts';
import { keepCredentials } from './credentials.ts';
import { grantRights } from './guest-objects.ts';
import { findObstacle } from './obstacles.ts';
import { amendRecord, confirmAction, type Pass } from './pass.ts';
import { STOP_POLL_MS, uninstall } from './removal.ts';
import { deployKarpenter } from './run.ts';

type ClaimTest = (claim: Claim) => boolean;

const CLOUD_POLL_MS = 3000;
/** A machine launched just before Karpenter stopped may not show at once. */
const CONFIRM_EMPTY_MS = 3000;
/** The time that a launch is given to show in the cloud's lists, which are eventually consistent. */
const SHOWS_WITHIN_MS = 60_000;
const CONCURRENT_DELETES = 16;
const MOST_NAMED = 150;

/** Holds a deleted cluster until the cloud shows none of its machines. */
export async function finishDeletion(pass: Pass): Promise<void> {
  try {
    await confirmAction(pass);
    if (!(await machinesAreDealtWith(pass))) return;
    // The guest is about to go, with all that is in it.
    await uninstall(pass.installation, pass.provider, pass.cluster, undefined);
    await pass.upgrades.free(pass.cluster.key);
  } catch (error) {
    pass.report.fail('Ready', error);
  }
}

async function machinesAreDealtWith(pass: Pass): Promise<boolean> {
  const { cluster, record, guest, installation, report } = pass;
  if (record.removing || (!record.karpenter && guest?.hasClaims !== 'yes')) return true;
  if (cluster.conflict?.sharesMachines) {
    await giveUp(pass, undefined, `${cluster.conflict.message}, so its tags do not tell whose a machine is`);
    return true;
  }

  const cloud = await keepCredentials(pass);
  const machines = await cloud.listOwned().catch(asValue);
  const deadline = (cluster.deletedAt ?? 0) + pass.deletionTimeoutMs;
  const isOverdue = Date.now() >= deadline;
  report.againAt(deadline);

  const isUnseen = unseenLaunch(pass, cloud, machines instanceof Blocked ? [] : machines);
  if (Array.isArray(machines) && machines.length === 0) {
    const isEmpty = await staysEmpty(pass, isUnseen, isOverdue);
    if (isEmpty) await cloud.removeLeftovers?.();
    return isEmpty;
  }
  installation.emptySince = undefined;
  if (isOverdue) return terminateDirectly(pass, cloud, machines);
  if (cluster.conflict) await installation.karpenter.stop();
  else if (guest && !(await findObstacle(pass, cloud, 'removing'))) await forceDrain(pass, guest, isUnseen);
  if (machines instanceof Blocked) throw machines;
  report.againIn(CLOUD_POLL_MS);
  throw new Blocked(
    'Deleting',
    `waiting for ${machines.length} machines to end, until ${timestamp(deadline)}`,
  );
}

/**
 * Tells a claim whose machine may exist though the cloud does not show it yet.
 * It must stay: Karpenter takes such a machine for one that is gone, and drops the only trace of it.
 */
function unseenLaunch({ cluster, deletionTimeoutMs }: Pass, cloud: Cloud, listed: Machine[]): ClaimTest {
  const deletedAt = cluster.deletedAt ?? 0;
  const ids = new Set(listed.map(({ id }) => id));
  return ({ nodeName, deleting, createdAt, providerID = '' }) => {
    if (nodeName || deleting || ids.has(cloud.machineID(providerID) ?? '')) return false;
    // A guest that keeps adding claims must not hold its deletion for ever.
    const since = Math.min(Math.max(createdAt, deletedAt), deletedAt + deletionTimeoutMs);
    return Date.now() < since + SHOWS_WITHIN_MS;
  };
}

async function staysEmpty(pass: Pass, isUnseen: ClaimTest, isOverdue: boolean): Promise<boolean> {
  const { installation, report, cluster, guest } = pass;
  await installation.karpenter.stop();
  const claims = guest && (await listClaims(guest.client).catch(() => undefined));
  const isEarly = !isOverdue && Date.now() < (cluster.deletedAt ?? 0) + SHOWS_WITHIN_MS;
  if (claims ? claims.some(isUnseen) : isEarly) {
    report.againIn(CLOUD_POLL_MS);
    throw new Blocked('Deleting', 'waiting for the cloud to show any machine that was launched a moment ago');
  }
  report.againIn(STOP_POLL_MS * 2);
  if (!isOverdue && !(await installation.karpenter.hasStopped())) return false;
  installation.emptySince ??= Date.now();
  return Date.now() - installation.emptySince >= CONFIRM_EMPTY_MS;
}

async function forceDrain(pass: Pass, guest: Guest, isUnseen: ClaimTest): Promise<void> {
  const { record, provider, cluster } = pass;
  await grantRights(pass, guest);
  await deployKarpenter(
    pass,
    guest,
    record.karpenter ?? { image: wantedImage(provider, record.settings), crds: '' },
  );

  const deadline = timestamp(cluster.deletedAt ?? 0);
  const due = guest.claims
    .values()
    .filter((claim) => !isUnseen(claim))
    .filter((claim) => !claim.deleting || claim.annotations[TERMINATION_DEADLINE] !== deadline);
  await pMap(
    due,
    async ({ metadata }) => {
      const patch = { metadata: { annotations: { [TERMINATION_DEADLINE]: deadline } } };
      await ignoring([404], guest.client.patch(NodeClaims, metadata, patch));
      await guest.client.delete(NodeClaims, metadata);
    },
    { concurrency: CONCURRENT_DELETES },
  );
}

/** Gets a timeout of its own, from the first attempt: the operator may have been down for all of Karpenter's. */
async function terminateDirectly(pass: Pass, cloud: Cloud, machines: Machine[] | Blocked): Promise<boolean> {
  await pass.installation.karpenter.stop();
  const since = pass.record.terminatingSince ?? new Date().toISOString();
  await amendRecord(pass, { terminatingSince: since });
  const living = machines instanceof Blocked ? undefined : machines.filter(({ state }) => state !== 'ending');
  const failure = living ? await cloud.terminate(living).catch(asValue) : machines;
  const giveUpAt = Date.parse(since) + pass.deletionTimeoutMs;
  pass.report.againAt(giveUpAt);

  if (failure instanceof Blocked) {
    if (Date.now() < giveUpAt) throw failure;
    await giveUp(pass, living, messageOf(failure));
    return true;
  }
  pass.report.againIn(CLOUD_POLL_MS);
  if (Date.now() >= giveUpAt && Array.isArray(machines) && living?.length === 0) {
    await giveUp(pass, machines, 'they were asked to end, and have not');
    return true;
  }
  throw new Blocked(
    'Deleting',
    'the deletion timeout has passed; the operator is ending the machines itself',
  );
}

async function giveUp(pass: Pass, machines: Machine[] | undefined, cause: string): Promise<void> {
  const claimed =
    pass.installation.guest?.claims.values().flatMap(({ providerID }) => providerID ?? []) ?? [];
  const names = machines?.map(({ id }) => id) ?? claimed;
  const which = names.length > 0 ? someOf(names, MOST_NAMED) : 'none is known by name';
  // The cause first, since an Event's message is cut at its end.
  const message = `Machines of infraID ${pass.cluster.infraID} may be left, since ${cause}. They are: ${which}`;
  await pass.notify({ type: 'Warning', reason: 'MachinesLeft', message });
}
