// What admins and tenants are told of each node class.
import type { FailedLaunches, NodeClassStatus } from '../../api/node-class-status.ts';
import { ROUTINE } from '../../api/reasons.ts';
import type { ConditionError } from '../../contracts/condition-error.ts';
import type { NodeClassState } from '../../contracts/provider.ts';
import { NodePools, type NodePool } from '../../karpenter/node-pools.ts';
import type { EventSubject, Notice } from '../../kube/runtime/events.ts';
import { oneLine, timestamp } from '../../util/text.ts';
import type { ClassGate } from '../decide/launch-gate.ts';
import type { GateMemory } from '../runtime/gate-memory.ts';
import type { Guest } from '../runtime/guest.ts';

export interface GatedClass {
  state: NodeClassState;
  /** The NodePools that use it. */
  pools: NodePool[];
  failures: FailedLaunches | undefined;
  gate: ClassGate;
}

/** Above the number of classes that are served, so that each class that can launch is listed. */
const MOST_CLASSES = 300;
const MOST_POOLS = 10;
/** A tenant chooses the text of messages and NodePools' names, and the management cluster has to store it. */
const MOST_DETAIL_BYTES = 64 * 1024;
/** An API server drops an Event after an hour. */
export const TELL_AGAIN_MS = 30 * 60_000;

export function classStatuses(classes: GatedClass[]): NodeClassStatus[] {
  const rank = ({ state, pools }: GatedClass): number => {
    if (!state.launchError) return 0;
    return pools.length > 0 ? 1 : 2;
  };
  const byName = (a: GatedClass, b: GatedClass): number => (a.state.name < b.state.name ? -1 : 1);
  const listed = [...classes].sort((a, b) => rank(a) - rank(b) || byName(a, b)).slice(0, MOST_CLASSES);
  const statuses = listed.sort(byName).map(classStatus);
  dropExcessDetail(statuses);
  return statuses;
}

function classStatus(gated: GatedClass): NodeClassStatus {
  const { state, pools, failures, gate } = gated;
  const problem = problemOf(gated);
  const poolNames = pools.map(({ metadata }) => metadata.name).sort();
  return {
    name: state.name,
    launchesAllowed: !gate.because,
    reason: problem?.reason ?? 'AsExpected',
    message: problem && oneLine(problem.message),
    nodePools: poolNames.length > 0 ? poolNames.slice(0, MOST_POOLS) : undefined,
    tokenExpiresAt: state.tokenExpiresAt === undefined ? undefined : timestamp(state.tokenExpiresAt),
    ...failures,
  };
}

/** The classes that NodePools use keep their detail first. Every class keeps its answer and its reason. */
function dropExcessDetail(statuses: NodeClassStatus[]): void {
  const used = statuses.filter(({ nodePools }) => nodePools);
  const unused = statuses.filter(({ nodePools }) => !nodePools);
  let bytes = 0;
  for (const status of [...used, ...unused]) {
    bytes += Buffer.byteLength(JSON.stringify([status.message, status.nodePools]));
    if (bytes > MOST_DETAIL_BYTES) Object.assign(status, { message: undefined, nodePools: undefined });
  }
}

/** Records an Event on each class that has a problem or a warning, and on each NodePool whose pods it leaves pending. */
export function tellTenant(
  memory: GateMemory,
  { events, client }: Guest,
  classes: GatedClass[],
): Promise<void> {
  const notices = new Map<string, () => Promise<boolean>>();
  const tell = (subject: EventSubject, notice: Notice): void => {
    notices.set(JSON.stringify([subject, notice]), () => events.record(subject, notice));
  };
  for (const each of classes) {
    const { state, pools, gate } = each;
    for (const message of state.warnings ?? []) {
      if (state.subject) tell(state.subject, { type: 'Warning', reason: 'NodeClassWarning', message });
    }
    const problem = problemOf(each);
    if (!problem || ROUTINE.includes(problem.reason)) continue;
    const message = `node class ${state.name}${gate.because ? ' may not launch' : ''}: ${problem.message}`;
    const occurrence = pools.length > 0 ? String(Math.floor(client.clock.now() / TELL_AGAIN_MS)) : '';
    const notice = { type: 'Warning', reason: problem.reason, message, occurrence } as const;
    const subjects = [
      ...(state.subject ? [state.subject] : []),
      ...(gate.because ? pools.map(subjectOfPool) : []),
    ];
    for (const subject of subjects) tell(subject, notice);
  }
  return memory.tellOnce(notices);
}

function problemOf({ gate, state }: GatedClass): Pick<ConditionError, 'reason' | 'message'> | undefined {
  const problem = gate.because ?? state.problem;
  if (problem?.reason !== 'PayloadStoreFailed') return problem;
  // The tenant reads this too, and the store is the platform's own.
  return { reason: problem.reason, message: 'its userdata cannot be stored' };
}

export function subjectOfPool({ metadata: { name, uid } }: NodePool): EventSubject {
  return { apiVersion: NodePools.apiVersion, kind: NodePools.kind, name, uid };
}
