// Once the faults have stopped: where each cluster must end up.
import { setTimeout as sleep } from 'node:timers/promises';
import * as z from 'zod';
import type { AutoprovisionerStatus } from '../../src/api/autoprovisioner.ts';
import { ANNOTATIONS, KARPENTER } from '../../src/api/names.ts';
import { sameJson } from '../../src/util/json.ts';
import { Conditions, findCondition, Identified, Identity, isTrue } from '../../src/kube/objects/metadata.ts';
import { Csrs, Deployments } from '../../src/kube/objects/resources.ts';
import { NodeClass, NodeClasses, NodePool, NodePools } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { Violation } from './checker.ts';
import type { Subject } from './subject.ts';
import type { World } from './world.ts';

/** The operator backs off for up to 30 s, and takes as long to give up on a silent connection. */
const PATIENCE_MS = 150_000;
const POLL_MS = 400;
const FRESH_TOKEN_MS = 6 * 3600_000;

const CsrState = z.object({
  metadata: Identity,
  spec: z.object({ username: z.string() }),
  status: z.object({ conditions: Conditions }).prefault({}),
});

/** Keeps checking the invariants until every cluster is as its users want it. Throws a Violation. */
export async function converge(
  world: World,
  { isHelped = true, patienceMs = PATIENCE_MS } = {},
): Promise<void> {
  const deadline = Date.now() + patienceMs;
  for (;;) {
    await world.check();
    const found = await Promise.all(
      world.subjects.map(async (subject) => {
        if (isHelped) await clearLostLaunches(world, subject);
        const gap = await gapOf(world, subject);
        return gap ? [`${subject.kind}: ${gap}`] : [];
      }),
    );
    const gaps = found.flat();
    if (gaps.length === 0) return;
    if (Date.now() > deadline) throw new Violation('every cluster converges', gaps.join('; '));
    await sleep(POLL_MS);
  }
}

/** A new pod gets a new node, which has the latest of everything, in each cluster that is on. */
export async function proveNodesJoin(world: World): Promise<void> {
  const startedAt = Date.now();
  const active = world.living.filter(
    (subject) => world.wishOf(subject).gate.enabled && !world.wishOf(subject).suspended,
  );
  for (const subject of active) await subject.demandNode();
  await converge(world, { isHelped: false });
  for (const subject of active) {
    const outdated = subject
      .running()
      .find((each) => each.launchedAt > startedAt && subject.isOutdated(each));
    if (outdated)
      throw new Violation(
        'every cluster converges',
        `${subject.kind}: new machine ${outdated.id} is outdated`,
      );
  }
}

/**
 * Two kinds of launch come to nothing through no fault of the operator. Karpenter would time out one whose token
 * was rotated twice while it booted, and the status asks an admin to deal with one that Karpenter lost track of.
 */
async function clearLostLaunches({ stage }: World, subject: Subject): Promise<void> {
  if (subject.deletedAt !== undefined) return;
  for (const machine of subject.running()) {
    const claim = subject.claimOf(machine);
    if (claim && stage.sandbox.machines.get(machine.id)?.error?.includes('511')) {
      await subject.deleteClaim(claim, 'registration timeout');
    } else if (!claim) {
      const conditions = (await subject.provisioner())?.status?.conditions ?? [];
      const isNamed = conditions.some(({ message }) => message.includes(machine.id));
      if (isNamed && !subject.claimOf(machine)) subject.provider.endMachine(machine.id);
    }
  }
}

/** What keeps a cluster from being as it should. */
async function gapOf(world: World, subject: Subject): Promise<string | undefined> {
  if (world.checkers.get(subject)?.isGone) return undefined;
  const { metadata, status = {} } = (await subject.provisioner()) ?? {};
  const { reason, message } = findCondition(status.conditions ?? [], 'Ready') ?? {};
  const shown = `it shows ${status.phase} (${reason}: ${message})`;
  if (subject.deletedAt !== undefined) return `it is not gone; ${shown}`;

  const { gate, suspended, drain } = world.wishOf(subject);
  if (status.observedGeneration !== metadata?.generation || !sameJson(status.gate, gate))
    return `the gate should be ${JSON.stringify(gate)}, and is ${JSON.stringify(status.gate)}`;
  const { controlPlaneNamespace } = subject.platform;
  const shouldRun = gate.enabled && !suspended;
  if (world.stage.sandbox.workloads.isRunning(controlPlaneNamespace) !== shouldRun)
    return `Karpenter should ${shouldRun ? 'run' : 'have stopped'}; ${shown}`;
  if (shouldRun) return reason === 'AsExpected' ? gapOfActive(world, subject, status) : shown;
  if (suspended) return reason === 'Suspended' ? undefined : shown;
  if (subject.claims.length === 0) return status.phase === 'Disabled' ? leftover(subject) : shown;
  return reason === 'NodesRetained' && !(drain && subject.mustDrain) ? undefined : shown;
}

async function leftover(subject: Subject): Promise<string | undefined> {
  const karpenter = { namespace: subject.platform.controlPlaneNamespace, name: KARPENTER };
  if (await subject.management.get(Deployments, karpenter, Identified))
    return "Karpenter's Deployment is left";
  return subject.running().length > 0 ? 'it is Disabled, and has machines' : undefined;
}

async function gapOfActive(
  world: World,
  subject: Subject,
  status: AutoprovisionerStatus,
): Promise<string | undefined> {
  const { karpenterVersion, nodes, tokenExpiresAt } = status;
  if (karpenterVersion !== subject.karpenterVersion) return `Karpenter is at ${karpenterVersion}`;
  if (tokenExpiresAt && Date.parse(tokenExpiresAt) < Date.now() + FRESH_TOKEN_MS) return 'a token is old';
  const [closed] = await closedPools(subject);
  if (closed) return `NodePool ${closed} is still closed`;
  const pending = (await subject.pods()).find(({ spec }) => !spec.nodeName);
  if (pending) return `${pending.metadata.name} has no node`;

  const machines = subject.running();
  for (const {
    metadata,
    status: { nodeName, conditions },
  } of subject.claims) {
    const machine = machines.find((each) => subject.claimOf(each) === metadata.name);
    if (metadata.deletionTimestamp) return `NodeClaim ${metadata.name} is still being deleted`;
    if (!machine || !nodeName) return `NodeClaim ${metadata.name} has no ${machine ? 'node' : 'machine'}`;
    const { stage = 'joined' } = world.stage.sandbox.machines.get(machine.id) ?? {};
    if (stage !== 'joined') return `machine ${machine.id} waits at ${stage}`;
    if (ANNOTATIONS.shieldedHash in metadata.annotations)
      return `NodeClaim ${metadata.name} is still shielded`;
    const shouldDrift = subject.provider.marksDrift && subject.isOutdated(machine);
    if (isTrue(conditions, 'Drifted') !== shouldDrift)
      return `NodeClaim ${metadata.name} should ${shouldDrift ? '' : 'not '}be Drifted`;
  }
  if (nodes !== subject.claims.length) return `the status counts ${nodes} nodes of ${subject.claims.length}`;
  return (await staleClass(subject)) ?? unansweredRenewal(subject);
}

/** The NodePools that the launch gate has taken out of Karpenter's plans. */
export async function closedPools({ guest }: Subject): Promise<string[]> {
  return (await guest.list(NodePools, NodePool))
    .filter(({ status }) => findCondition(status.conditions, 'Ready')?.reason === 'LaunchGateClosed')
    .map(({ metadata }) => metadata.name);
}

export async function staleClass({ platform, guest }: Subject): Promise<string | undefined> {
  if (!platform.currentUserData) return undefined;
  const current = await platform.currentUserData();
  const stale = (await guest.list(NodeClasses, NodeClass)).find(({ spec }) => spec.userData !== current);
  return stale && `class ${stale.metadata.name} lacks the current userdata`;
}

async function unansweredRenewal(subject: Subject): Promise<string | undefined> {
  const kubelets = subject.running().map(({ nodeName }) => `system:node:${nodeName}`);
  const waiting = (await subject.guest.list(Csrs, CsrState)).find(
    ({ metadata, spec, status }) =>
      kubelets.includes(spec.username) &&
      !subject.forgeries.has(metadata.name) &&
      !isTrue(status.conditions, 'Approved'),
  );
  return waiting && `${waiting.metadata.name} of ${waiting.spec.username} is pending`;
}
