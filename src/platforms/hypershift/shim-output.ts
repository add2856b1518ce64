import { ConditionError } from '../../contracts/condition-error.ts';
import { findCondition, type Condition } from '../../kube/objects/metadata.ts';
import type { HyperShiftCaches } from './caches.ts';
import { POOL_VALIDATIONS, type NodePoolObject } from './objects.ts';

export interface ShimOutput {
  pool: string;
  userDataSecret: string;
  tokenSecret: string;
  imageID: string;
  version: string;
  skew: string | undefined;
  /** Why the ignition server last failed to build the payload. */
  payloadProblem: ConditionError | undefined;
}

export function pending(pool: string, what: string): ConditionError {
  return new ConditionError('ShimPending', `NodePool ${pool} is waiting for ${what}`);
}

/** Only the reason tells a failure from a wait: HyperShift leaves the status empty for both. */
function problemOf(pool: string, { reason, message = '' }: Condition): ConditionError {
  return reason === 'InvalidConfig'
    ? new ConditionError('ShimInvalid', `NodePool ${pool} has no valid payload: ${message}`)
    : pending(pool, `its payload: ${message}`);
}

function currentConditions({ metadata: { generation }, status }: NodePoolObject): Condition[] {
  return (status?.conditions ?? []).filter(
    ({ observedGeneration = generation }) => observedGeneration >= generation,
  );
}

/** Why HyperShift refuses the pool's current spec, if it does. */
export function validationProblem(pool: NodePoolObject): ConditionError | undefined {
  const invalid = currentConditions(pool).find(
    ({ type, status }) => POOL_VALIDATIONS.includes(type) && status === 'False',
  );
  if (!invalid) return undefined;
  const message = `NodePool ${pool.metadata.name} has ${invalid.type}=False: ${invalid.message ?? ''}`;
  return new ConditionError('ShimInvalid', message);
}

/** The machine image that HyperShift last resolved for a pool, and the version that it belongs to. */
export function machineImage(
  pool: string,
  namespace: string,
  caches: HyperShiftCaches['byKind'],
): Pick<ShimOutput, 'imageID' | 'version'> | undefined {
  const machine = caches.MachineDeployment?.get({ namespace, name: pool })?.spec.template.spec;
  if (!machine) return undefined;
  const template = caches.AWSMachineTemplate?.get({ namespace, name: machine.infrastructureRef.name ?? '' });
  const imageID = template?.spec.template.spec.ami?.id;
  return imageID ? { imageID, version: machine.version } : undefined;
}

/** Reads what HyperShift has generated for a shim's current spec. Throws ConditionError until that is complete. */
export function shimOutput(
  pool: NodePoolObject,
  namespace: string,
  caches: HyperShiftCaches['byKind'],
): ShimOutput {
  const { name } = pool.metadata;
  const invalid = validationProblem(pool);
  if (invalid) throw invalid;
  const conditions = currentConditions(pool);
  const payload = findCondition(conditions, 'ValidGeneratedPayload');
  if (!payload || payload.reason === 'NotFound') throw pending(name, 'its payload');
  const payloadProblem = payload.status === 'True' ? undefined : problemOf(name, payload);

  // Old and new Secrets and templates coexist; only the MachineDeployment names the pair that belongs together.
  const machine = caches.MachineDeployment?.get({ namespace, name })?.spec.template.spec;
  const userDataSecret = machine?.bootstrap.dataSecretName;
  if (!userDataSecret) {
    const group = findCondition(conditions, 'AWSSecurityGroupAvailable');
    throw (
      payloadProblem ??
      pending(
        name,
        group?.status === 'False' ? "the cluster's default security group" : 'its MachineDeployment',
      )
    );
  }
  const image = machineImage(name, namespace, caches);
  if (!image) throw pending(name, 'its machine template');

  const skew = findCondition(conditions, 'SupportedVersionSkew');
  return {
    pool: name,
    userDataSecret,
    tokenSecret: userDataSecret.replace(/^user-data-/, 'token-'),
    ...image,
    payloadProblem,
    skew: skew?.status === 'False' ? (skew.message ?? 'unsupported version skew') : undefined,
  };
}
