import type { AutoprovisionerStatus } from '../api/autoprovisioner.ts';
import type { Finding } from '../api/condition.ts';
import { REASONS } from '../api/reasons.ts';
import { findCondition } from '../kube/objects/metadata.ts';
import { keyOf } from '../kube/objects/resources.ts';
import { messageOf } from '../util/errors.ts';
import { readJoins, type Joins } from './joins.ts';
import type { Session } from './session.ts';

export interface ClusterSummary extends Omit<AutoprovisionerStatus, 'conditions' | 'operatorAnswers'> {
  cluster: string;
  ready: boolean;
  reason: string;
  message: string;
}

export interface ClusterStatus extends ClusterSummary, Partial<Joins> {
  conditions: Finding[];
  problems: (Omit<Finding, 'status'> & { advice: string | undefined })[];
  /** Why the guest cluster could not be read. If set, `machines` and `requests` are missing. */
  guestError?: string;
}

/** The reason shown for a missing or outdated status. The operator never writes it, since it may be down. */
const NOT_OBSERVED = 'NotObserved';
const ADVICE = new Map(
  Object.entries({ ...REASONS, [NOT_OBSERVED]: 'If it lasts, check that the operator is running.' }),
);

export function fleetStatus(session: Session): { clusters: ClusterSummary[] } {
  return { clusters: clusterKeys(session).map((key) => summarize(session, key)) };
}

export async function clusterStatus(session: Session, key: string): Promise<ClusterStatus> {
  if (!clusterKeys(session).includes(key)) throw session.notFound(key);
  const summary = summarize(session, key);
  const { conditions = [] } = session.status(key);
  // While nodes are kept or drained, GateDisabled is what the user asked for, and so is not listed as a problem.
  const steps = conditions
    .filter(({ type, status }) => status === 'False' && type !== 'Ready')
    .filter(({ reason }) => reason !== 'GateDisabled' || reason === summary.reason);
  // Ready usually repeats the first failed condition, so it is listed only if it says something else.
  const isExplained = summary.ready || steps.some(({ message }) => message === summary.message);
  const causes = isExplained ? steps : [{ ...summary, type: 'Ready' }, ...steps];
  const problems = causes.map(({ type, reason, message }) => ({
    type,
    reason,
    message,
    advice: ADVICE.get(reason),
  }));

  const joins = await session
    .withGuest(key, (guest, handle) => readJoins(guest, handle.bootstrapper))
    .catch((error: unknown) => ({ guestError: messageOf(error) }));
  return { ...summary, conditions, problems, ...joins };
}

/** Every hosted cluster, and every Autoprovisioner whose hosted cluster does not exist yet. */
function clusterKeys({ view }: Session): string[] {
  const provisioners = view.provisioners.values().map(({ metadata }) => keyOf(metadata));
  return [...new Set([...view.platform.keys(), ...provisioners])].sort();
}

function summarize({ view }: Session, cluster: string): ClusterSummary {
  const provisioner = view.provisioners.get(cluster);
  const { conditions = [], operatorAnswers, ...figures } = provisioner?.status ?? {};
  const ready = findCondition(conditions, 'Ready');
  if (ready && figures.observedGeneration === provisioner?.metadata.generation) {
    return {
      cluster,
      ready: ready.status === 'True',
      reason: ready.reason,
      message: ready.message,
      ...figures,
    };
  }
  const message = ready
    ? "the operator has not seen the Autoprovisioner's latest change"
    : 'the operator has not reported on this cluster';
  return { cluster, ready: false, reason: NOT_OBSERVED, message, ...figures };
}
