// The condition LaunchesAllowed: decides which node classes may launch, and has the guest enforce it.
import pMap from 'p-map';
import type { Claim } from '../../contracts/claim.ts';
import type { Cloud } from '../../contracts/cloud.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { NodeClassState } from '../../contracts/provider.ts';
import type { InForce } from '../../gates/limits.ts';
import { claimsByClass, deleteUnchangedClaims, isJoining, isUnadmitted } from '../../karpenter/claims.ts';
import { launchPolicy } from '../../karpenter/launch-policy.ts';
import { classesInUse, markNodePool, requirementsOfPool, type NodePool } from '../../karpenter/node-pools.ts';
import { whyNotAllowed } from '../../karpenter/requirements.ts';
import { digest } from '../../util/digest.ts';
import type { Context } from '../context.ts';
import { whyFull } from '../decide/admission.ts';
import { decideLaunches, type ClassGate } from '../decide/launch-gate.ts';
import type { Guest } from '../runtime/guest.ts';
import { classStatuses, tellTenant, type GatedClass } from '../status/node-classes.ts';
import { admitClaims } from './admission.ts';
import { keepExpiries } from './expiry.ts';
import { ensureAll, mayLaunch } from './guest.ts';
import { hibernating } from './hibernation.ts';

const CONCURRENT_WRITES = 16;

/** `found` is undefined if this pass could not look at the classes. */
export async function keepLaunchGate(
  context: Context,
  cloud: Cloud,
  found: NodeClassState[] | undefined,
  inForce: InForce,
): Promise<void> {
  const { guest, runtime, report } = context;
  const states = runtime.gate.classes(found);
  if (!guest || !states) return;
  await report.step('LaunchesAllowed', async () => {
    const pools = guest.nodePools.values().filter(({ deleting }) => !deleting);
    const decide = (): GatedClass[] =>
      decideGates(context, guest, states, pools, closureOf(context, inForce));
    const [admission] = await Promise.allSettled([admitClaims(context, guest, decide())]);
    // A trial that has just begun closes its class again, and the last claim that fits closes them all.
    const classes = decide();
    reportGates(context, classes, classesInUse(pools));

    const gates = new Map(classes.map(({ state, gate }) => [state.name, gate]));
    const closedPools = closedPoolsOf(context, guest, pools);
    // Each of these protects machines by itself, so one that the guest refuses must not stop the others.
    const outcomes = await Promise.allSettled([
      enforce(context, guest, classes)
        .then(async () => markNodePools(guest, classes, await closedPools))
        .then(() => withdrawClaims(guest, gates)),
      closedPools.then((closed) => {
        const gateOf = ({ className, poolName = '' }: Claim): ClassGate | undefined =>
          closed.has(poolName) ? undefined : gates.get(className);
        return keepExpiries(context, guest, cloud, gateOf);
      }),
      tellTenant(runtime.gate, guest, classes),
    ]);
    for (const outcome of [admission, ...outcomes]) if (outcome.status === 'rejected') throw outcome.reason;
    if (guest.nodePools.failure) throw guest.nodePools.failure;
  });
}

function decideGates(
  context: Context,
  guest: Guest,
  states: NodeClassState[],
  pools: NodePool[],
  closure: ConditionError | undefined,
): GatedClass[] {
  const { history } = context.runtime.gate;
  const isRestricted = context.runtime.quota.restrictions !== undefined;
  const now = context.clock.now();
  const joining = claimsByClass(guest.claims.values().filter(isJoining));
  const classes = new Map(states.map((state) => [state.name, { state, pools: [] as NodePool[] }]));
  for (const pool of pools) {
    const name = pool.className;
    const launchError = new ConditionError('NodeClassMissing', 'there is no such class');
    const used = classes.get(name) ?? { state: { name, launchError }, pools: [] };
    used.pools.push(pool);
    classes.set(name, used);
  }

  // The cause of failed launches can lie in a NodePool too, such as in instance types that are too small.
  const revisionOf = ({ state, pools }: Omit<GatedClass, 'gate' | 'failures'>): string | undefined =>
    state.revision && digest([state.revision, pools.map(({ revision }) => revision).sort()], 8);
  history.follow(new Map([...classes].map(([name, each]) => [name, revisionOf(each)])), now);

  const isDraining = !mayLaunch(context);
  return [...classes.values()].map(({ state, pools }) => {
    const failures = history.failuresOf(state.name);
    const names = (joining.get(state.name) ?? []).map(({ metadata }) => metadata.name);
    const nodeClass = pools.length > 0 ? state : { ...state, wantsPause: false };
    const gate = decideLaunches({
      nodeClass,
      failures,
      joining: names,
      isDraining,
      closure,
      isRestricted,
      now,
    });
    return { state, pools, failures, gate };
  });
}

/** Why no class may launch, if that is so. */
function closureOf({ runtime }: Context, { hibernation }: InForce): ConditionError | undefined {
  if (hibernation) return hibernating(hibernation);
  const { restrictions, census } = runtime.quota;
  const budget = runtime.quota.budget();
  // No machine gets its certificate before it has been counted.
  return (restrictions && census.lastingFailure) ?? (budget && whyFull(budget));
}

/** The NodePools that may not launch although their class may, each with the reason. */
async function closedPoolsOf(
  context: Context,
  guest: Guest,
  pools: NodePool[],
): Promise<Map<string, string>> {
  const { runtime, report, clock } = context;
  const closed = new Map<string, string>();
  for (const [name, { because, until }] of runtime.gate.closedPools(clock.now())) {
    closed.set(name, because.message);
    report.warn(
      'LaunchesAllowed',
      new ConditionError(because.reason, `NodePool ${name}: ${because.message}`),
    );
    report.againAt(until);
  }
  const { rules, types } = runtime.quota.budget() ?? {};
  if (!rules || !types) return closed;
  const keyOf = ({ revision }: NodePool): string => revision + rules.revision;
  const check =
    ({ metadata }: NodePool) =>
    async (): Promise<string | undefined> => {
      const requirements = await requirementsOfPool(guest.client, metadata.name);
      return guest.client.paced(() => whyNotAllowed(requirements, rules, types));
    };
  const verdicts = await runtime.gate.checkPoolsOnce(
    new Map(pools.map((pool) => [keyOf(pool), check(pool)])),
  );
  for (const pool of pools) {
    const message = verdicts.get(keyOf(pool));
    if (message === undefined) continue;
    closed.set(pool.metadata.name, message);
    report.fail(
      'LaunchesAllowed',
      new ConditionError('NotAllowed', `NodePool ${pool.metadata.name}: ${message}`),
    );
  }
  return closed;
}

function reportGates({ report }: Context, classes: GatedClass[], inUse: Set<string>): void {
  report.measure({ nodeClasses: classStatuses(classes) });
  for (const { state, gate } of classes) {
    report.againAt(gate.trialAt ?? gate.until);
    if (gate.because && inUse.has(state.name)) {
      const { reason, message } = gate.because;
      // Such a cluster does what was asked of it, and stays Ready.
      if (reason === 'LimitReached' || reason === 'Hibernating') report.warn('LaunchesAllowed', gate.because);
      else
        report.fail(
          'LaunchesAllowed',
          new ConditionError(reason, `node class ${state.name} may not launch: ${message}`),
        );
    }
  }
}

async function enforce({ runtime }: Context, guest: Guest, classes: GatedClass[]): Promise<void> {
  const open = classes
    .filter(({ gate }) => gate.launches !== 'closed')
    .map(({ state, gate }) => ({
      name: state.name,
      until: gate.until,
      isSupervised: gate.launches !== 'open',
    }))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
  await ensureAll(guest, launchPolicy(open, { isRestricted: runtime.quota.restrictions !== undefined }));
  runtime.gate.enforced(new Map(classes.map(({ state, gate }) => [state.name, gate.launches])));
}

async function markNodePools(
  guest: Guest,
  classes: GatedClass[],
  closedPools: Map<string, string>,
): Promise<void> {
  const marks = classes.flatMap(({ state, gate, pools }) => {
    const isClosed = gate.launches === 'closed';
    const message = isClosed
      ? `node class ${state.name} may not launch: ${gate.because?.message}`
      : undefined;
    return pools.map((pool) => ({ pool, message: message ?? closedPools.get(pool.metadata.name) }));
  });
  const mark = async ({ pool, message }: (typeof marks)[number]): Promise<void> => {
    const written = await markNodePool(guest.client, pool, message);
    if (written) guest.nodePools.accept(written);
  };
  await pMap(marks, mark, { concurrency: CONCURRENT_WRITES });
}

/** Karpenter plans nothing for any NodePool while a claim waits for its launch. */
async function withdrawClaims(guest: Guest, gates: Map<string, ClassGate>): Promise<void> {
  const refused = guest.claims
    .values()
    .filter((claim) => isUnadmitted(claim) && gates.get(claim.className)?.launches === 'closed');
  await deleteUnchangedClaims(guest.client, refused);
}
