// Holds a deleted cluster until the cloud shows none of its machines. decide.ts chooses each step.
import pMap from 'p-map';
import type { Claim } from '../../contracts/claim.ts';
import type { Cloud } from '../../contracts/cloud.ts';
import { asConditionError, ConditionError } from '../../contracts/condition-error.ts';
import { listClaims, NodeClaims, TERMINATION_DEADLINE } from '../../karpenter/claims.ts';
import { wantedImage } from '../../karpenter/deployment.ts';
import { ignoring } from '../../kube/client/errors.ts';
import { timestamp } from '../../util/text.ts';
import { amendRecord, confirmAction, type Pass } from '../context.ts';
import type { Guest } from '../runtime/guest.ts';
import { keepCredentials } from '../steps/credentials.ts';
import { grantRights } from '../steps/guest.ts';
import { deployKarpenter } from '../steps/karpenter.ts';
import { findObstacle } from '../steps/preflight.ts';
import { removeLeftovers, uninstall } from '../steps/removal.ts';
import { CONFIRM_EMPTY_MS, decideDeletion, type DeletionFacts } from './decide.ts';
import { claimedMachines, DID_NOT_END, reportMachinesLeft } from './machines-left.ts';

export const CLOUD_POLL_MS = 3000;
const STOP_POLL_MS = 1000;
const CONCURRENT_DELETES = 16;

export async function finishDeletion(pass: Pass): Promise<void> {
  const { installation, provider, cluster } = pass;
  try {
    await confirmAction(pass);
    if (!pass.record.removing) {
      await amendRecord(pass, { deletedAt: timestamp(cluster.deletedAt ?? 0) });
      await installation.backUp().catch((error: unknown) => pass.report.fail('CloudReady', error));
      await endMachines(pass);
    }
    // The guest is about to go, with all that is in it.
    const keepBackup = installation.backup?.left !== undefined;
    await uninstall(installation, provider, cluster, undefined, { keepBackup });
    await pass.upgrades.free(cluster.key);
  } catch (error) {
    pass.report.fail('Ready', error);
  }
}

/** Throws ConditionError until the cluster may go. */
async function endMachines(pass: Pass): Promise<void> {
  const { installation, report, guest } = pass;
  const cloud = await keepCredentials(pass);
  const facts = await observe(pass, cloud);
  const { machines } = facts;
  const step = decideDeletion(facts);
  const waitFor = (what: string, pollMs: number): ConditionError => {
    report.againIn(pollMs);
    return machines instanceof ConditionError
      ? machines
      : new ConditionError('Deleting', `waiting for ${what}`);
  };
  installation.emptySince = ['confirm', 'finish'].includes(step.action)
    ? (facts.emptySince ?? facts.now)
    : undefined;
  if (step.action !== 'drain' || pass.cluster.conflict) await installation.karpenter.stop();

  switch (step.action) {
    case 'drain':
      report.againAt(step.until);
      if (guest && !pass.cluster.conflict && !(await findObstacle(pass, cloud, 'removing')))
        await forceDrain(pass, guest, step.claims);
      throw waitFor(`${countOf(machines)} machines to end, until ${timestamp(step.until)}`, CLOUD_POLL_MS);
    case 'wait':
      throw waitFor(step.cause, STOP_POLL_MS);
    case 'confirm':
      throw waitFor('the cloud to confirm that no machine is left', CONFIRM_EMPTY_MS / 3);
    case 'terminate': {
      await amendRecord(pass, {
        terminatingSince: new Date(facts.terminatingSince ?? facts.now).toISOString(),
      });
      const failure = await cloud.terminate(step.machines).catch(asConditionError);
      if (step.isLastAttempt) return giveUp(pass, facts, failure?.message ?? DID_NOT_END);
      report.againAt((facts.terminatingSince ?? facts.now) + facts.timeoutMs);
      throw (
        failure ?? waitFor('machines that the operator is ending itself, past the timeout', CLOUD_POLL_MS)
      );
    }
    case 'give up':
      return giveUp(pass, facts, step.cause);
    case 'finish':
      if (!(machines instanceof ConditionError)) await removeLeftovers(pass, cloud);
  }
}

/** In this order, a launch that slips past one reading shows in the next. */
async function observe(pass: Pass, cloud: Cloud): Promise<DeletionFacts> {
  const { cluster, record, guest, installation } = pass;
  const hasStopped = await installation.karpenter.hasStopped();
  const claims =
    hasStopped && guest ? await listClaims(guest.client).catch(() => undefined) : guest?.claims.values();
  const machines = await cloud.listOwned().catch(asConditionError);
  const stopped = record.karpenter || record.recovered ? 'stopped' : 'never started';
  return {
    now: Date.now(),
    deletedAt: cluster.deletedAt ?? 0,
    timeoutMs: pass.deletionTimeoutMs,
    terminatingSince: record.terminatingSince ? Date.parse(record.terminatingSince) : undefined,
    emptySince: installation.emptySince,
    sharedTags: cluster.conflict?.sharesMachines ? cluster.conflict.message : undefined,
    machines,
    claims,
    karpenter: hasStopped ? stopped : 'running',
    machineID: (providerID) => cloud.machineID(providerID),
  };
}

/** Deletes claims with a deadline in the past, so that Karpenter does not wait for PodDisruptionBudgets. */
async function forceDrain(pass: Pass, guest: Guest, claims: Claim[]): Promise<void> {
  const { record, provider, cluster } = pass;
  await grantRights(pass, guest);
  const version = record.karpenter ?? { image: wantedImage(provider, record.settings), crds: '' };
  await deployKarpenter(pass, guest, version);

  const deadline = timestamp(cluster.deletedAt ?? 0);
  const due = claims.filter(
    (claim) => !claim.deleting || claim.annotations[TERMINATION_DEADLINE] !== deadline,
  );
  const deleteClaim = async ({ metadata }: Claim): Promise<void> => {
    const patch = { metadata: { annotations: { [TERMINATION_DEADLINE]: deadline } } };
    await ignoring([404], guest.client.patch(NodeClaims, metadata, patch));
    await guest.client.delete(NodeClaims, metadata);
  };
  await pMap(due, deleteClaim, { concurrency: CONCURRENT_DELETES });
}

/** The backup outlives the cluster, and the operator goes on trying from there. */
async function giveUp(pass: Pass, facts: DeletionFacts, cause: string): Promise<void> {
  const { cluster, installation } = pass;
  const machines =
    facts.machines instanceof ConditionError || facts.sharedTags
      ? claimedMachines(installation.guest?.claims.values() ?? [])
      : facts.machines.map(({ id }) => id);
  // Without a time of deletion, nothing is ever ended by these tags.
  const record = facts.sharedTags ? { ...pass.record, deletedAt: undefined } : pass.record;
  const backup = { cluster: cluster.key, record, cloudToken: installation.cloudToken };
  await reportMachinesLeft(backup, { machines, cause }, installation.backups, pass.notify);
}

function countOf(machines: DeletionFacts['machines']): number {
  return machines instanceof ConditionError ? 0 : machines.length;
}
