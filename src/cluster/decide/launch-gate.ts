// Whether a machine may start from a node class. Pure. See docs/launch-gate.md.
import type { FailedLaunches } from '../../api/node-class-status.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { NodeClassState } from '../../contracts/provider.ts';
import { timestamp } from '../../util/text.ts';

/** So many launches in a row that do not become nodes close a class. */
export const FAILED_LAUNCH_LIMIT = 3;
/** A token must outlive the 15 minutes that Karpenter gives a machine to register. */
export const BOOT_MS = 20 * 60_000;

export interface LaunchFacts {
  nodeClass: NodeClassState;
  failures: FailedLaunches | undefined;
  /** The class's claims that are being launched, or whose machines are booting. */
  joining: string[];
  isDraining: boolean;
  /** Set while the whole cluster may launch nothing: it hibernates, or is at a limit. */
  closure?: ConditionError | undefined;
  /** The cluster has limits or rules, so each claim has to be checked. */
  isRestricted?: boolean | undefined;
  now: number;
}

export type Launches =
  /** Karpenter launches by itself. */
  | 'open'
  /** The operator admits each claim, so that none slips past a limit, or past the failure that closes the class. */
  | 'supervised'
  /** Claims wait for a change of the class to end. */
  | 'paused'
  /** The operator admits one claim, and withdraws the others. */
  | 'trial'
  | 'closed';

export interface ClassGate {
  launches: Launches;
  /** Set for `trial` and `closed`. */
  because?: ConditionError;
  /** When the gate closes by itself, because the token is about to die. */
  until?: number | undefined;
  /** When a closed class gets its next trial. */
  trialAt?: number;
  /** Whether a node of the class that ended now would get a replacement, as far as is known. */
  canReplace: boolean;
}

export function decideLaunches(facts: LaunchFacts): ClassGate {
  const { nodeClass, failures, joining, isDraining, now } = facts;
  const { launchError, tokenExpiresAt, wantsPause } = nodeClass;
  const until = tokenExpiresAt === undefined ? undefined : tokenExpiresAt - BOOT_MS;
  if (launchError) return closed(launchError);
  if (tokenExpiresAt !== undefined && now >= tokenExpiresAt - BOOT_MS) {
    const message = `no machine could boot in time with its token, which is valid until ${timestamp(tokenExpiresAt)}`;
    return closed(new ConditionError('TokenExpired', message));
  }
  if (isDraining) return closed(new ConditionError('Draining', "the cluster's nodes are being drained"));
  if (facts.closure) return closed(facts.closure);
  if (failures && failures.failedLaunches >= FAILED_LAUNCH_LIMIT)
    return { ...decideTrial(facts, failures), until };

  const usual = failures || facts.isRestricted ? 'supervised' : 'open';
  // After a failure, no node is given up until the next launch has ended, or none has followed.
  const isInDoubt =
    failures && (joining.length > 0 || now < Date.parse(failures.lastFailedLaunchAt) + BOOT_MS);
  return { launches: wantsPause ? 'paused' : usual, until, canReplace: !isInDoubt };
}

function decideTrial({ nodeClass, joining, now }: LaunchFacts, failures: FailedLaunches): ClassGate {
  const { failedLaunches, trialClaim, nextTrialAt } = failures;
  const failing = (outlook: string): ConditionError =>
    new ConditionError(
      'LaunchesFailing',
      `${failedLaunches} launches in a row did not become nodes; ${outlook}`,
    );
  if (trialClaim !== undefined && joining.includes(trialClaim))
    return closed(failing(`NodeClaim ${trialClaim} is a trial, and reopens the class if it joins`));
  const trialAt = nextTrialAt === undefined ? now : Date.parse(nextTrialAt);
  if (now < trialAt) return { ...closed(failing(`the next trial is due at ${timestamp(trialAt)}`)), trialAt };
  const because = failing('the next pod that needs a node gets one as a trial');
  return nodeClass.wantsPause ? closed(because) : { launches: 'trial', because, canReplace: false };
}

function closed(because: ConditionError): ClassGate {
  return { launches: 'closed', because, canReplace: false };
}
