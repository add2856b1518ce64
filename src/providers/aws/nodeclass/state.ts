// Whether a machine that is launched from an EC2NodeClass, as it is stored now, could join.
import { BASE_SHIM } from '../../../contracts/bootstrap.ts';
import { ConditionError } from '../../../contracts/condition-error.ts';
import type { NodeClassInput, NodeClassState } from '../../../contracts/provider.ts';
import { digest } from '../../../util/digest.ts';
import { sameJson } from '../../../util/json.ts';
import { memoize } from '../../../util/memoize.ts';
import { classIdentity, notReadyProblem, terminatingError } from '../../node-class-state.ts';
import { classViolation } from './allowed.ts';
import { NodeClassResource, PLACEHOLDER_IMAGES, type NodeClass } from './node-class.ts';
import { contentDigest } from './spec.ts';
import { warningsOf } from './warnings.ts';

/** What a pass did with one class. */
export interface Progress {
  againInMs?: number | undefined;
  problem?: ConditionError | undefined;
  wantsPause?: boolean | undefined;
}

/** Karpenter checks a class within seconds, unless the cloud keeps failing its calls. */
export const CHECK_OVERDUE_MS = 2 * 60_000;

const revisionOf = memoize(({ metadata, spec, injected }: NodeClass) =>
  digest([metadata.uid, { ...spec, userData: injected?.content }]),
);

const isInjected = memoize(
  ({ spec, injected }: NodeClass) =>
    spec.userData !== undefined &&
    contentDigest(spec.userData) === injected?.content &&
    spec.amiFamily === 'Custom' &&
    !sameJson(spec.amiSelectorTerms, PLACEHOLDER_IMAGES),
);

export async function classState(
  nodeClass: NodeClass,
  progress: Progress,
  stillMs: number,
  input: NodeClassInput,
): Promise<NodeClassState> {
  const notReady = notReadyProblem(nodeClass, input.karpenter, stillMs >= CHECK_OVERDUE_MS);
  const state = {
    ...classIdentity(NodeClassResource, nodeClass),
    problem: progress.problem,
    revision: revisionOf(nodeClass),
    wantsPause: progress.wantsPause,
    warnings: warningsOf(nodeClass, input),
  };
  if (nodeClass.deleting) return { ...state, launchError: terminatingError(nodeClass) };
  if (!isInjected(nodeClass)) {
    const missing = new ConditionError(
      'UserDataMissing',
      'it has no userdata and image from autoprovision yet',
    );
    return { ...state, launchError: progress.problem ?? missing };
  }
  const tokenExpiresAt = await classTokenExpiry(nodeClass, input);
  if (tokenExpiresAt === undefined) {
    const cause = progress.problem ? `: ${progress.problem.message}` : '';
    const message = `its token is no longer valid, and has yet to be replaced${cause}`;
    const launchError = new ConditionError('TokenExpired', message);
    return { ...state, launchError, problem: progress.problem ?? launchError };
  }
  const violation = classViolation(nodeClass, input.settings);
  const launchError = violation ? new ConditionError('NotAllowed', violation) : notReady;
  return { ...state, tokenExpiresAt, launchError, problem: progress.problem ?? launchError };
}

/** Undefined if the platform does not accept the token that is in the class. */
export async function classTokenExpiry(
  { spec: { userData }, injected }: NodeClass,
  input: NodeClassInput,
): Promise<number | undefined> {
  if (userData === undefined) return undefined;
  const bootstrap = input.bootstraps.get(injected?.shim ?? BASE_SHIM);
  const isCurrent = !(bootstrap instanceof ConditionError) && bootstrap?.userData === userData;
  return isCurrent ? bootstrap.tokenExpiresAt : input.tokenExpiry(userData);
}
