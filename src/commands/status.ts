import type { AutoprovisionerStatus } from '../api/autoprovisioner.ts';
import type { Finding } from '../api/condition.ts';
import { REASONS } from '../api/reasons.ts';
import { isOurCondition } from '../cluster/status/conditions.ts';
import { findCondition } from '../kube/objects/metadata.ts';
import { keyOf } from '../kube/objects/resources.ts';
import { messageOf } from '../util/errors.ts';
import { readGuestReport, type GuestReport } from './guest-report.ts';
import type { OperatorPresence, Presence } from './operator-presence.ts';
import type { Session } from './session.ts';

export interface ClusterSummary extends Omit<AutoprovisionerStatus, 'conditions' | 'operatorAnswers'> {
  cluster: string;
  ready: boolean;
  reason: string;
  message: string;
  operator: Presence;
}

export interface ClusterStatus extends ClusterSummary, Partial<GuestReport> {
  conditions: Finding[];
  problems: (Omit<Finding, 'status'> & { advice: string | undefined })[];
  /** Why the guest cluster could not be read. If set, the fields of `GuestReport` are missing. */
  guestError?: string;
}

// The operator never writes these two reasons, since it may be down.
/** The status is missing or outdated. */
const NOT_OBSERVED = 'NotObserved';
/** The status says Ready, but no operator is left to keep that true. */
const NO_OPERATOR = 'OperatorNotRunning';

/** These are no problems, and the rollout has its own lines. */
const ROLLOUT_AT_WORK = ['RolloutQueued', 'OutsideWindow', 'NodesBeingReplaced'];

const ADVICE = new Map(
  Object.entries({
    ...REASONS,
    [NOT_OBSERVED]: 'If it lasts, check that the operator is running.',
    [NO_OPERATOR]: "Look at the operator's pods and logs. If it runs in another namespace, pass --namespace.",
  }),
);

export async function fleetStatus(
  session: Session,
  operators: OperatorPresence,
): Promise<{ clusters: ClusterSummary[] }> {
  const presenceFor = await operators.read();
  const clusters = clusterKeys(session).map((key) => {
    // A cluster can have hundreds of classes, and the fleet's report is one line for each cluster.
    const { nodeClasses, usage, ...summary } = summarize(session, key, presenceFor(key));
    return summary;
  });
  return { clusters };
}

export async function clusterStatus(
  session: Session,
  operators: OperatorPresence,
  key: string,
): Promise<ClusterStatus> {
  if (!clusterKeys(session).includes(key)) throw session.notFound(key);
  const presenceFor = await operators.read();
  const summary = summarize(session, key, presenceFor(key));
  const { operator, nodeClasses = [] } = summary;
  const conditions = (session.status(key).conditions ?? []).map((each) => asOfNow(each, operator));
  const known = { nodeClasses, isOperatorAbsent: operator.state === 'absent' };
  const guestReport = await session
    .withGuest(key, (guest, handle) => readGuestReport(guest, handle.bootstrapper, known))
    .catch((error: unknown) => ({ guestError: messageOf(error) }));
  return { ...summary, conditions, problems: problemsOf(summary, conditions), ...guestReport };
}

function problemsOf(summary: ClusterSummary, conditions: Finding[]): ClusterStatus['problems'] {
  // While nodes are kept or drained, GateDisabled is what the user asked for, and so is not listed as a problem.
  const steps = conditions
    .filter(isOurCondition)
    .filter(({ type, status }) => status === 'False' && type !== 'Ready')
    .filter(({ reason }) => !ROLLOUT_AT_WORK.includes(reason))
    .filter(({ reason }) => reason !== 'GateDisabled' || reason === summary.reason);
  // Ready usually repeats the first failed condition, so it is listed only if it says something else.
  const isExplained = summary.ready || steps.some(({ message }) => message === summary.message);
  const causes: Omit<Finding, 'status'>[] = isExplained ? steps : [{ ...summary, type: 'Ready' }, ...steps];
  const { operator } = summary;
  if (operator.state === 'absent' && summary.reason !== NO_OPERATOR) {
    causes.unshift({ type: 'Operator', reason: NO_OPERATOR, message: operator.message });
  }
  return causes.map(({ type, reason, message }) => ({ type, reason, message, advice: ADVICE.get(reason) }));
}

/** A stored promise that nodes can join holds only while an operator is there to approve their certificates. */
function asOfNow<T extends Finding>(condition: T, operator: Presence): T {
  const isPromise = ['Ready', 'LaunchesAllowed'].includes(condition.type) && condition.status === 'True';
  if (!isPromise || operator.state === 'running') return condition;
  if (operator.state === 'unknown') return { ...condition, message: `as last reported; ${operator.message}` };
  const status = condition.type === 'Ready' ? 'False' : 'Unknown';
  return { ...condition, status, reason: NO_OPERATOR, message: operator.message };
}

/** Every hosted cluster, and every Autoprovisioner whose hosted cluster does not exist yet. */
function clusterKeys({ view }: Session): string[] {
  const provisioners = view.provisioners.values().map(({ metadata }) => keyOf(metadata));
  return [...new Set([...view.platform.keys(), ...provisioners])].sort();
}

function summarize({ view }: Session, cluster: string, operator: Presence): ClusterSummary {
  const provisioner = view.provisioners.get(cluster);
  const { conditions = [], operatorAnswers, ...figures } = provisioner?.status ?? {};
  const ready = findCondition(conditions, 'Ready');
  if (ready && figures.observedGeneration === provisioner?.metadata.generation) {
    const { status, reason, message } = asOfNow(ready, operator);
    return { cluster, ready: status === 'True', reason, message, operator, ...figures };
  }
  const message = ready
    ? "the operator has not seen the Autoprovisioner's latest change"
    : 'the operator has not reported on this cluster';
  return { cluster, ready: false, reason: NOT_OBSERVED, message, operator, ...figures };
}
