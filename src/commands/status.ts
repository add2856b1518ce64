import type { AutoprovisionerStatus } from '../api/autoprovisioner.ts';
import type { Finding } from '../api/condition.ts';
import { REASONS } from '../api/reasons.ts';
import { findCondition } from '../kube/objects/metadata.ts';
import { messageOf } from '../util/errors.ts';
import { readJoins, type Joins } from './joins.ts';
import type { Session } from './session.ts';

export interface ClusterSummary extends Omit<AutoprovisionerStatus, 'conditions' | 'operatorAnswers'> {
  cluster: string;
  ready: boolean;
  reason: string;
  message: string;
}

export interface Problem extends Omit<Finding, 'status'> {
  advice: string | undefined;
}

export interface ClusterStatus extends ClusterSummary, Partial<Joins> {
  conditions: Finding[];
  problems: Problem[];
  /** Why machines and requests are not listed. */
  guestError?: string;
}

/** What only a reader can tell: the operator cannot report its own absence. */
const NOT_OBSERVED = 'NotObserved';
const ADVICE = new Map(
  Object.entries({ ...REASONS, [NOT_OBSERVED]: 'If it lasts, check that the operator is running.' }),
);

export function fleetStatus(session: Session): { clusters: ClusterSummary[] } {
  return { clusters: session.keys().map((key) => summarize(session, key)) };
}

export async function clusterStatus(session: Session, key: string): Promise<ClusterStatus> {
  if (!session.keys().includes(key)) throw session.notFound(key);
  const summary = summarize(session, key);
  const conditions = session.view.provisioners.get(key)?.status?.conditions ?? [];
  const failed = conditions.filter(({ status }) => status === 'False');
  // Ready often repeats the first step that failed.
  const steps = failed.filter(
    // While nodes are kept or drained, the gate that is off is the user's order and not what is wrong.
    ({ type, reason }) => type !== 'Ready' && (reason !== 'GateDisabled' || reason === summary.reason),
  );
  const isExplained = summary.ready || steps.some(({ message }) => message === summary.message);
  const causes = isExplained ? steps : [{ ...summary, type: 'Ready' }, ...steps];

  const joins = await session
    .withGuest(key, (guest, handle) => readJoins(guest, handle.bootstrapper))
    .catch((error: unknown) => ({ guestError: messageOf(error) }));
  return {
    ...summary,
    conditions,
    problems: causes.map(({ type, reason, message }) => ({
      type,
      reason,
      message,
      advice: ADVICE.get(reason),
    })),
    ...joins,
  };
}

function summarize({ view }: Session, key: string): ClusterSummary {
  const provisioner = view.provisioners.get(key);
  const { conditions = [], operatorAnswers, ...figures } = provisioner?.status ?? {};
  const notReady = (reason: string, message: string): ClusterSummary => ({
    cluster: key,
    ready: false,
    reason,
    message,
    ...figures,
  });

  const ready = findCondition(conditions, 'Ready');
  if (!ready) return notReady(NOT_OBSERVED, 'the operator has not reported on this cluster');
  if (figures.observedGeneration !== provisioner?.metadata.generation) {
    return notReady(NOT_OBSERVED, "the operator has not seen the Autoprovisioner's latest change");
  }
  return { ...notReady(ready.reason, ready.message), ready: ready.status === 'True' };
}
