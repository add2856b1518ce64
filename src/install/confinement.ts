// RBAC cannot say "only its own objects", or "only this field". This admission policy does.
import { Autoprovisioners } from '../api/autoprovisioner.ts';
import {
  ANNOTATIONS,
  BACKUP_PREFIX,
  FINALIZER,
  KARPENTER,
  MANAGED_BY_LABEL,
  OPERATOR,
  UPGRADES_CONFIGMAP,
} from '../api/names.ts';
import { admissionPolicy, cel, matching } from '../kube/objects/admission.ts';
import { READ, usernameOf } from '../kube/objects/rbac.ts';
import {
  ConfigMaps,
  Deployments,
  Namespaces,
  Secrets,
  ServiceAccounts,
  type Manifest,
  type Resource,
} from '../kube/objects/resources.ts';
import { PLATFORM_ACCESS } from './platforms.ts';
import { CONFINED_RULES } from './rbac.ts';

interface Limit {
  /** Which requests it is about. */
  when: string;
  require: string;
  message: string;
}

const finalized = PLATFORM_ACCESS.flatMap((platform) => platform.finalized);
const shims = PLATFORM_ACCESS.flatMap((platform) => platform.shims);
const karpenterKinds = [Deployments, Secrets, ServiceAccounts];
const isWritten = "request.operation != 'DELETE'";

const LIMITS: Limit[] = [
  {
    when: `!${isKind(finalized)} && request.operation != 'CREATE'`,
    require: any(isOurs('variables.before'), all(isWritten, 'variables.hasReservedName')),
    message: 'change or delete only its own objects',
  },
  {
    when: `!${isKind(finalized)} && ${isWritten}`,
    require: isOurs('variables.after'),
    message: 'write only objects that are marked as its own',
  },
  {
    when: isKind(finalized),
    require: all(
      "request.operation == 'UPDATE'",
      ...['?spec', 'metadata.?labels', 'metadata.?ownerReferences'].map((path) => unchanged(path)),
      unchanged(`metadata.?finalizers.orValue([]).filter(name, name != ${cel(FINALIZER)})`),
      keepsAnnotations('variables.before', 'variables.after'),
      keepsAnnotations('variables.after', 'variables.before'),
    ),
    message: `change only the finalizer ${FINALIZER} and the annotation ${ANNOTATIONS.record} here`,
  },
  {
    // Checked only when the spec changes: undoing an edit of our pool starts with a write of its managedFields.
    when: all(isKind(shims), changes('?spec')),
    require: 'variables.after.spec.?replicas.orValue(-1) == 0 && !has(variables.after.spec.autoScaling)',
    message: 'write only pools with zero replicas',
  },
  {
    when: all(isKind(karpenterKinds), isWritten, '!variables.isBackup'),
    require: 'variables.inControlPlane',
    message: 'run Karpenter only in a control plane namespace',
  },
  {
    // Scaling to zero is the kill switch, and has to work whatever others made of the pod.
    when: all(isKind([Deployments]), changes('spec.template')),
    require: all(
      'variables.pod.?serviceAccountName.orValue("") == variables.after.metadata.name',
      ...['hostNetwork', 'hostPID', 'hostIPC'].map((field) => `!variables.pod.?${field}.orValue(false)`),
      'variables.pod.?volumes.orValue([]).all(volume, !has(volume.hostPath))',
      ...['containers', 'initContainers'].map(
        (list) => `variables.pod.?${list}.orValue([]).all(c, !c.?securityContext.?privileged.orValue(false))`,
      ),
    ),
    message: "run only unprivileged pods, under Karpenter's own ServiceAccount",
  },
  {
    // Kubernetes would fill a Secret of the token type with any account's token.
    when: all(isKind([Secrets]), isWritten),
    require: "variables.after.type == 'Opaque'",
    message: 'write only Opaque Secrets',
  },
  {
    // Many components read a ConfigMap of a well-known name as soon as it exists.
    when: all(isKind([ConfigMaps]), isWritten),
    require: any(`request.name.contains(${cel(OPERATOR)})`, 'variables.hasReservedName'),
    message: `write only ConfigMaps with ${OPERATOR} in their name`,
  },
  {
    when: isKind([Namespaces]),
    require: `request.name.matches(${cel(`^${OPERATOR}-.+-[0-9a-f]{16}$`)})`,
    message: "write only the namespaces of clusters' Karpenters",
  },
  {
    when: all(isKind([Namespaces]), changes('metadata.?labels')),
    require:
      "variables.after.metadata.?labels[?'pod-security.kubernetes.io/enforce'].orValue('') == 'restricted'",
    message: 'create only namespaces that enforce restricted pod security',
  },
  {
    when: isKind([Autoprovisioners]),
    require: 'size(variables.after.?spec.orValue({})) == 0',
    message: 'create only Autoprovisioners that override nothing',
  },
];

export function confinement(namespace: string): Manifest[] {
  const written = CONFINED_RULES.filter(({ verbs }) => verbs.some((verb) => !READ.includes(verb)));
  const objects = admissionPolicy(`${OPERATOR}-confinement`, 'Deny', {
    matchConstraints: {
      resourceRules: written.map(({ apiGroups, resources }) => ({
        apiGroups,
        apiVersions: ['*'],
        resources,
        operations: ['CREATE', 'UPDATE', 'DELETE'],
      })),
    },
    matchConditions: [{ name: 'operator', expression: isOperator(namespace) }],
    variables: Object.entries(variables(namespace)).map(([name, expression]) => ({ name, expression })),
    validations: LIMITS.map(({ when, require, message }) => ({
      expression: `!(${when}) || (${require})`,
      message: `${OPERATOR} may ${message}`,
      reason: 'Forbidden',
    })),
  });
  const tokens = admissionPolicy(`${OPERATOR}-cloud-tokens`, 'Deny', {
    matchConstraints: matching('', 'serviceaccounts/token', ['CREATE']),
    matchConditions: [{ name: 'operator', expression: isOperator(namespace) }],
    validations: [
      {
        expression: `request.name.startsWith(${cel(BACKUP_PREFIX)})`,
        message: `${OPERATOR} may ask only for the tokens that its clusters show to their clouds`,
        reason: 'Forbidden',
      },
    ],
  });
  return [...objects, ...tokens];
}

/** In CEL: the request comes from the operator's ServiceAccount. */
export function isOperator(namespace: string): string {
  return `request.userInfo.username == ${cel(usernameOf({ namespace, name: OPERATOR }))}`;
}

function variables(namespace: string): Record<string, string> {
  const labels = PLATFORM_ACCESS.map(({ namespaceLabel }) => namespaceLabel);
  const adopted = PLATFORM_ACCESS.flatMap(({ adoptedConfigMaps }) => adoptedConfigMaps);
  const inOwnNamespace = `request.namespace == ${cel(namespace)}`;
  return {
    // Untyped, since one expression serves several kinds.
    before: 'dyn(oldObject)',
    after: 'dyn(object)',
    pod: 'variables.after.spec.template.spec',
    inControlPlane: `${cel(labels)}.exists(key, dyn(namespaceObject).metadata.?labels[?key].orValue('') == 'true')`,
    isBackup: all(
      isKind([Secrets, ServiceAccounts]),
      inOwnNamespace,
      `request.name.startsWith(${cel(BACKUP_PREFIX)})`,
    ),
    hasReservedName: any(
      all(isKind(karpenterKinds), 'variables.inControlPlane', `request.name == ${cel(KARPENTER)}`),
      all(isKind([ConfigMaps]), 'variables.inControlPlane', `request.name in ${cel(adopted)}`),
      all(isKind([ConfigMaps]), inOwnNamespace, `request.name == ${cel(UPGRADES_CONFIGMAP)}`),
    ),
  };
}

function all(...conditions: string[]): string {
  return conditions.join(' && ');
}

function any(...conditions: string[]): string {
  return `(${conditions.join(' || ')})`;
}

function isKind(kinds: Resource[]): string {
  const names = kinds.map(
    ({ apiVersion, plural }) => `${apiVersion.split('/').slice(0, -1).join()}/${plural}`,
  );
  return `(request.resource.group + '/' + request.resource.resource in ${cel(names)})`;
}

/** The annotation counts too, so that the operator can put back a label that was removed. */
function isOurs(object: string): string {
  return any(
    `${object}.metadata.?labels[?${cel(MANAGED_BY_LABEL)}].orValue('') == ${cel(OPERATOR)}`,
    `${object}.metadata.?annotations[?${cel(ANNOTATIONS.applied)}].hasValue()`,
  );
}

function unchanged(path: string): string {
  return `variables.before.${path} == variables.after.${path}`;
}

function changes(path: string): string {
  return any("request.operation == 'CREATE'", all("request.operation == 'UPDATE'", `!(${unchanged(path)})`));
}

/** Every annotation of `from`, but our record, is the same in `to`. */
function keepsAnnotations(from: string, to: string): string {
  const isSame = `${to}.metadata.?annotations[?key] == ${from}.metadata.?annotations[?key]`;
  return `${from}.metadata.?annotations.orValue({}).all(key, key == ${cel(ANNOTATIONS.record)} || ${isSame})`;
}
