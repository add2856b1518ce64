/** Where a kind of object is served. */
export interface Resource {
  apiVersion: string;
  kind: string;
  plural: string;
}

/** Names one object. Cluster-scoped objects have no namespace. */
export interface Ref {
  name: string;
  namespace?: string | undefined;
}

/** An object as we write it. */
export interface Manifest {
  apiVersion: string;
  kind: string;
  metadata: Ref & {
    labels?: Record<string, string>;
    annotations?: Record<string, string>;
    [field: string]: unknown;
  };
  [field: string]: unknown;
}

export function resource(apiVersion: string, kind: string, plural?: string): Resource {
  return { apiVersion, kind, plural: plural ?? pluralOf(kind) };
}

function pluralOf(kind: string): string {
  const lower = kind.toLowerCase();
  if (lower.endsWith('s')) return `${lower}es`;
  if (lower.endsWith('cy')) return `${lower.slice(0, -1)}ies`;
  return `${lower}s`;
}

export function resourceOf(object: { apiVersion: string; kind: string }): Resource {
  return resource(object.apiVersion, object.kind);
}

export function manifest(
  { apiVersion, kind }: Resource,
  metadata: Manifest['metadata'],
  fields: Record<string, unknown> = {},
): Manifest {
  return { apiVersion, kind, metadata, ...fields };
}

export function keyOf(ref: Ref): string {
  return ref.namespace ? `${ref.namespace}/${ref.name}` : ref.name;
}

/** For the key of an object that has a namespace. */
export function refOf(key: string): { namespace: string; name: string } {
  const [namespace = '', name = ''] = key.split('/');
  return { namespace, name };
}

export function pathOf(kind: Resource, ref: Partial<Ref> = {}, subresource?: string): string {
  const parts = [kind.apiVersion.includes('/') ? '/apis' : '/api', kind.apiVersion];
  if (ref.namespace) parts.push('namespaces', encodeURIComponent(ref.namespace));
  parts.push(kind.plural);
  if (ref.name !== undefined) parts.push(encodeURIComponent(ref.name));
  if (subresource) parts.push(subresource);
  return parts.join('/');
}

const rbac = 'rbac.authorization.k8s.io/v1';
const admission = 'admissionregistration.k8s.io/v1';

export const ConfigMaps = resource('v1', 'ConfigMap');
export const Events = resource('v1', 'Event');
export const Namespaces = resource('v1', 'Namespace');
export const Nodes = resource('v1', 'Node');
export const Pods = resource('v1', 'Pod');
export const Secrets = resource('v1', 'Secret');
export const ServiceAccounts = resource('v1', 'ServiceAccount');
export const Deployments = resource('apps/v1', 'Deployment');
export const Leases = resource('coordination.k8s.io/v1', 'Lease');
export const Csrs = resource('certificates.k8s.io/v1', 'CertificateSigningRequest');
export const Crds = resource('apiextensions.k8s.io/v1', 'CustomResourceDefinition');
export const ClusterRoles = resource(rbac, 'ClusterRole');
export const ClusterRoleBindings = resource(rbac, 'ClusterRoleBinding');
export const Roles = resource(rbac, 'Role');
export const RoleBindings = resource(rbac, 'RoleBinding');
export const AdmissionPolicies = resource(admission, 'ValidatingAdmissionPolicy');
export const AdmissionPolicyBindings = resource(admission, 'ValidatingAdmissionPolicyBinding');
