// The admission policy by which a guest's API server enforces the launch gate, also while the operator is down.
import { ANNOTATIONS, OPERATOR } from '../api/names.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { admissionPolicy, cel, matching } from '../kube/objects/admission.ts';
import { manifest, type Manifest } from '../kube/objects/resources.ts';
import { messageOf } from '../util/errors.ts';
import { timestamp } from '../util/text.ts';
import { NodeClaims, TERMINATION_FINALIZER } from './claims.ts';
import { GUEST_USERNAME } from './rbac.ts';

export const LAUNCH_POLICY = 'autoprovision-launch-gate';

/** A class that the policy does not list launches nothing, so a new class is closed until the operator has seen it. */
export interface OpenClass {
  name: string;
  /** The class closes at this time, by the API server's clock. */
  until: number | undefined;
  /** Karpenter may create claims, but it launches only those that the operator admits. */
  isSupervised: boolean;
}

const NEVER = Date.UTC(9999);

function hasFinalizer(object: string): string {
  return `${cel(TERMINATION_FINALIZER)} in ${object}.metadata.?finalizers.orValue([])`;
}

/**
 * The classes are written into the policy and not into a parameter object. An API server stops following the
 * parameters' kind for good once its last policy is deleted, so the gate would be stuck after a second installation.
 * Where limits or rules apply, the policy holds for the tenant's own NodeClaims too.
 */
export function launchPolicy(classes: OpenClass[], { isRestricted = false } = {}): Manifest[] {
  const deadlines = Object.fromEntries(classes.map(({ name, until = NEVER }) => [name, timestamp(until)]));
  const supervised = classes.filter(({ isSupervised }) => isSupervised).map(({ name }) => name);
  const variables = {
    className: 'object.spec.nodeClassRef.name',
    deadlines: `dyn(${cel(deadlines)})`,
    // The API server sets this time itself, whatever the client sent.
    isOpen: `variables.className in variables.deadlines &&
      timestamp(object.metadata.creationTimestamp) < timestamp(variables.deadlines[variables.className])`,
    // Karpenter adds its finalizer right before it launches.
    startsLaunch: `object != null && ${hasFinalizer('object')} && (oldObject == null || !(${hasFinalizer('oldObject')}))`,
  };
  const isKarpenter = `request.userInfo.username == ${cel(GUEST_USERNAME)}`;
  const isTenant = `request.operation == 'CREATE' ||
    (request.operation == 'UPDATE' && request.options.?fieldManager.orValue('') != ${cel(OPERATOR)})`;
  const ownClaims = {
    expression: `request.operation != 'CREATE' || ${isKarpenter} || request.?dryRun.orValue(false)`,
    message:
      'this cluster has limits or launch rules, so only Karpenter may create NodeClaims: add a NodePool',
  };
  const validations = [
    ...(isRestricted ? [ownClaims] : []),
    {
      expression: `(request.operation != 'CREATE' && !variables.startsLaunch) || variables.isOpen`,
      message: 'this node class may not launch now; ConfigMap kube-system/autoprovision-status says why',
    },
    {
      expression: `!variables.startsLaunch || !(variables.className in ${cel(supervised)})`,
      message: 'this launch waits a moment for autoprovision to admit it',
    },
    {
      expression: `request.operation != 'DELETE' || has(oldObject.metadata.deletionTimestamp) ||
        !(${cel(ANNOTATIONS.expiryDeferred)} in oldObject.metadata.?annotations.orValue({}))`,
      message: 'this node is kept past its expiry until it can be replaced',
    },
  ];
  return admissionPolicy(LAUNCH_POLICY, 'Deny', {
    matchConstraints: matching('karpenter.sh', NodeClaims.plural, ['CREATE', 'UPDATE', 'DELETE']),
    // Dry runs are checked too, so that `refusesLaunch` can ask.
    matchConditions: [
      {
        name: 'karpenter',
        expression: [isKarpenter, 'request.?dryRun.orValue(false)', ...(isRestricted ? [isTenant] : [])].join(
          ' || ',
        ),
      },
    ],
    variables: Object.entries(variables).map(([name, expression]) => ({ name, expression })),
    validations,
  });
}

/** Asks the API server itself, since it takes up to a second to put a changed policy into force. */
export async function refusesLaunch(guest: KubeClient, className: string): Promise<boolean> {
  const nodeClassRef = { group: 'autoprovision.dev', kind: 'Probe', name: className };
  const metadata = { name: LAUNCH_POLICY, finalizers: [TERMINATION_FINALIZER] };
  const probe = manifest(NodeClaims, metadata, { spec: { nodeClassRef, requirements: [] } });
  try {
    await guest.apply(probe, { dryRun: true });
    return false;
  } catch (error) {
    return messageOf(error).includes(`ValidatingAdmissionPolicy '${LAUNCH_POLICY}'`);
  }
}
