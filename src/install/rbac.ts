import { GROUP, KARPENTER, OPERATOR } from '../api/names.ts';
import { grant, READ, rule, type Rule } from '../kube/objects/rbac.ts';
import type { Manifest } from '../kube/objects/resources.ts';
import { PLATFORM_ACCESS, WATCH, WRITE } from './platforms.ts';

/** Rights over kinds that others use too. The admission policy narrows every write among them. */
export const CONFINED_RULES: Rule[] = [
  rule(GROUP, ['autoprovisioners'], [...READ, 'create']),
  rule('', ['configmaps'], [...READ, ...WRITE]),
  rule('', ['secrets', 'serviceaccounts'], READ),
  rule('', ['secrets', 'serviceaccounts'], WRITE, [KARPENTER]),
  rule('apps', ['deployments'], READ),
  rule('apps', ['deployments'], WRITE, [KARPENTER]),
  ...PLATFORM_ACCESS.flatMap(({ rules }) => rules),
];

export function operatorRbac(namespace: string): Manifest[] {
  const account = { namespace, name: OPERATOR };
  const clusterRules = [
    rule(GROUP, ['autoprovisionpolicies'], READ),
    rule(GROUP, ['autoprovisionpolicies/status', 'autoprovisioners/status'], ['patch']),
    rule('', ['namespaces'], WATCH),
    rule('', ['pods'], ['list']),
    rule('', ['events'], ['create']),
    ...CONFINED_RULES,
  ];
  const ownRules = [
    rule('coordination.k8s.io', ['leases'], [...WATCH, ...WRITE]),
    rule('', ['secrets'], WRITE),
    rule('', ['serviceaccounts'], ['create', 'delete']),
    rule('', ['serviceaccounts/token'], ['create']),
  ];
  return [
    ...grant(account, { name: OPERATOR }, clusterRules),
    ...grant(account, { name: OPERATOR, namespace }, ownRules),
    ...PLATFORM_ACCESS.flatMap(({ objects }) => objects),
  ];
}
