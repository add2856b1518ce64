// Keeps a deleted cluster until the cloud shows none of its machines. decide.ts chooses each step.
import pMap from 'p-map';
import type { KarpenterVersion } from '../../api/record.ts';
import type { Claim } from '../../contracts/claim.ts';
import type { Cloud } from '../../contracts/cloud.ts';
import { asConditionError, ConditionError } from '../../contracts/condition-error.ts';
import { listClaims, NodeClaims, TERMINATION_DEADLINE } from '../../karpenter/claims.ts';
import { wantedImage } from '../../karpenter/images.ts';
import { ignoring } from '../../kube/client/errors.ts';
import { timestamp } from '../../util/text.ts';
import type { Context } from '../context.ts';
import type { Progress } from '../decide/phase.ts';
import type { Guest } from '../runtime/guest.ts';
import { grantRights } from '../steps/guest.ts';
import { keepKarpenter } from '../steps/karpenter.ts';
import { confirmAction } from '../steps/record.ts';
import { finishRemoval, removeLeftovers } from '../steps/removal.ts';
import { CONFIRM_EMPTY_MS, decideDeletion, type DeletionFacts } from './decide.ts';
import { claimedMachines, DID_NOT_END, reportMachinesLeft } from './machines-left.ts';

export const CLOUD_POLL_MS = 3000;
const STOP_POLL_MS = 1000;
const CONCURRENT_DELETES = 16;

/** Stores that the deletion has begun, so that it can be finished even if the cluster is removed by force. */
export async function beginDeletion(context: Context): Promise<void> {
  const { runtime, cluster, report } = context;
  await confirmAction(context);
  await runtime.amendRecord({ deletedAt: timestamp(cluster.deletedAt ?? 0) });
  await runtime.backUp().catch((error: unknown) => report.fail('CloudReady', error));
}

/** Takes the next step. Throws a ConditionError that says what it waits for, until the cluster may go. */
export async function finishDeletion(context: Context, cloud: Cloud, hasSecret: boolean): Promise<Progress> {
  const { runtime, report, guest, cluster } = context;
  const facts = await observe(context, cloud);
  const { machines, now, terminatingSince = now } = facts;
  const step = decideDeletion(facts);
  runtime.emptyCloud.update(step.action === 'confirm' || step.action === 'finish', now);

  const endsMachines = step.action === 'drain' && !cluster.conflict;
  const version = guest && endsMachines ? await prepareDrain(context, guest) : undefined;
  const { isDeployed } = await keepKarpenter(context, { cloud, hasSecret, version, endsMachines });
  const waitFor = (what: string, pollMs: number): ConditionError => {
    report.againIn(pollMs);
    return machines instanceof ConditionError
      ? machines
      : new ConditionError('Deleting', `waiting for ${what}`);
  };

  switch (step.action) {
    case 'drain': {
      const count = machines instanceof ConditionError ? 0 : machines.length;
      report.againAt(step.until);
      if (guest && isDeployed) await deleteByForce(guest, step.claims, timestamp(facts.deletedAt));
      throw waitFor(`${count} machines to end, until ${timestamp(step.until)}`, CLOUD_POLL_MS);
    }
    case 'wait':
      throw waitFor(step.cause, STOP_POLL_MS);
    case 'confirm':
      throw waitFor('the cloud to confirm that no machine is left', CONFIRM_EMPTY_MS / 3);
    case 'terminate': {
      await runtime.amendRecord({ terminatingSince: new Date(terminatingSince).toISOString() });
      const failure = await cloud.terminate(step.machines).catch(asConditionError);
      report.againAt(terminatingSince + facts.timeoutMs);
      const ending = 'machines that the operator is ending itself, past the timeout';
      if (!step.isLastAttempt) throw failure ?? waitFor(ending, CLOUD_POLL_MS);
      await giveUp(context, facts, failure?.message ?? DID_NOT_END);
      break;
    }
    case 'give up':
      await giveUp(context, facts, step.cause);
      break;
    case 'finish':
      if (!(machines instanceof ConditionError)) await removeLeftovers(context, cloud);
  }
  return finishRemoval(context);
}

/** Reads Karpenter's pods, then the NodeClaims, then the cloud, so that a launch in between is still seen. */
async function observe(context: Context, cloud: Cloud): Promise<DeletionFacts> {
  const { cluster, guest, runtime } = context;
  const { record } = runtime;
  const hasStopped = await runtime.karpenter.hasStopped();
  const claims =
    hasStopped && guest ? await listClaims(guest.client).catch(() => undefined) : guest?.claims.values();
  const machines = await cloud.listOwned().catch(asConditionError);
  const stopped = record.karpenter || record.recovered ? 'stopped' : 'never started';
  return {
    now: context.clock.now(),
    deletedAt: cluster.deletedAt ?? 0,
    timeoutMs: context.services.deletionTimeoutMs,
    terminatingSince: record.terminatingSince ? Date.parse(record.terminatingSince) : undefined,
    emptySince: runtime.emptyCloud.startedAt,
    sharedTags: cluster.conflict?.sharesMachines ? cluster.conflict.message : undefined,
    machines,
    claims,
    karpenter: hasStopped ? stopped : 'running',
    machineID: (providerID) => cloud.machineID(providerID),
  };
}

/** Takes away Karpenter's right to launch. Resolves to the version to run, unless the guest refuses that. */
async function prepareDrain(context: Context, guest: Guest): Promise<KarpenterVersion | undefined> {
  const { record } = context.runtime;
  try {
    await grantRights(context, guest);
    return record.karpenter ?? { image: wantedImage(context.provider, record.settings), crds: '' };
  } catch (error) {
    context.report.fail('Ready', error);
    return undefined;
  }
}

/** The deadline is in the past, so that Karpenter does not wait for PodDisruptionBudgets. */
async function deleteByForce(guest: Guest, claims: Claim[], deadline: string): Promise<void> {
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

async function giveUp(context: Context, facts: DeletionFacts, cause: string): Promise<void> {
  const { cluster, runtime } = context;
  const machines =
    facts.machines instanceof ConditionError || facts.sharedTags
      ? claimedMachines(runtime.guest?.claims.values() ?? [])
      : facts.machines.map(({ id }) => id);
  const backup = { cluster: cluster.key, record: runtime.record, cloudToken: runtime.cloudToken('Guest') };
  // The RBAC of version 0.1.0 allows no backup. That costs the alert, but must not block the deletion for ever.
  await ignoring([403], reportMachinesLeft(backup, { machines, cause }, runtime.backups, context.events));
}
