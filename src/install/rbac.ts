import { GROUP, KARPENTER, OPERATOR } from '../api/names.ts';
import { grant, READ, rule } from '../kube/rbac.ts';
import type { Manifest } from '../kube/resources.ts';

const WRITE = ['create', 'patch', 'delete'];
const HYPERSHIFT = 'hypershift.openshift.io';

export function operatorRbac(namespace: string): Manifest[] {
  const account = { namespace, name: OPERATOR };
  const clusterRules = [
    rule(GROUP, ['autoprovisionpolicies', 'autoprovisioners'], READ),
    rule(GROUP, ['autoprovisioners'], ['create']),
    rule(GROUP, ['autoprovisionpolicies/status', 'autoprovisioners/status'], ['patch']),
    rule(HYPERSHIFT, ['hostedclusters', 'hostedcontrolplanes', 'nodepools'], READ),
    rule(HYPERSHIFT, ['hostedcontrolplanes'], ['patch']),
    rule(HYPERSHIFT, ['nodepools'], WRITE),
    rule('cluster.x-k8s.io', ['machinedeployments'], ['list', 'watch']),
    rule('infrastructure.cluster.x-k8s.io', ['awsmachinetemplates'], ['list', 'watch']),
    rule('', ['namespaces'], ['list', 'watch']),
    rule('', ['pods'], ['list']),
    rule('', ['events'], ['create']),
    rule('', ['configmaps'], [...READ, ...WRITE]),
    rule('', ['secrets', 'serviceaccounts'], READ),
    rule('', ['secrets', 'serviceaccounts'], WRITE, [KARPENTER]),
    rule('apps', ['deployments'], READ),
    rule('apps', ['deployments'], WRITE, [KARPENTER]),
  ];
  const ownRules = [rule('coordination.k8s.io', ['leases'], [...READ, ...WRITE, 'update'])];
  return [
    ...grant(account, { name: OPERATOR }, clusterRules),
    ...grant(account, { name: OPERATOR, namespace }, ownRules),
  ];
}
