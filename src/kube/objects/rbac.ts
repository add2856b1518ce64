import {
  ClusterRoleBindings,
  ClusterRoles,
  manifest,
  RoleBindings,
  Roles,
  type Manifest,
} from './resources.ts';

export interface Rule {
  apiGroups: string[];
  resources: string[];
  verbs: string[];
  resourceNames?: string[] | undefined;
}

export const READ = ['get', 'list', 'watch'];

export function rule(group: string, resources: string[], verbs: string[], resourceNames?: string[]): Rule {
  return { apiGroups: [group], resources, verbs, resourceNames };
}

/** A ServiceAccount's user name, which is also the subject of its tokens. */
export function usernameOf(account: { namespace: string; name: string }): string {
  return `system:serviceaccount:${account.namespace}:${account.name}`;
}

/** A role and its binding to a ServiceAccount or a group. Without a namespace, both are cluster-wide. */
export function grant(
  to: { namespace: string; name: string } | { group: string },
  role: { name: string; namespace?: string },
  rules: Rule[],
): Manifest[] {
  const [roles, bindings] = role.namespace ? [Roles, RoleBindings] : [ClusterRoles, ClusterRoleBindings];
  const apiGroup = 'rbac.authorization.k8s.io';
  const subject =
    'group' in to ? { apiGroup, kind: 'Group', name: to.group } : { kind: 'ServiceAccount', ...to };
  const binding = { roleRef: { apiGroup, kind: roles.kind, name: role.name }, subjects: [subject] };
  return [manifest(roles, { ...role }, { rules }), manifest(bindings, { ...role }, binding)];
}
