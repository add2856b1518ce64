import { GUEST_ACCOUNT, KARPENTER } from '../api/names.ts';
import { grant, READ, rule, usernameOf, type Rule } from '../kube/objects/rbac.ts';
import { manifest, ServiceAccounts, type Manifest } from '../kube/objects/resources.ts';
import { memoize } from '../util/memoize.ts';

const EDIT = ['update', 'patch'];

/** The username by which the guest's API server, and a cloud that trusts its tokens, know Karpenter. */
export const GUEST_USERNAME = usernameOf(GUEST_ACCOUNT);

export const guestAccount = manifest(ServiceAccounts, GUEST_ACCOUNT, { automountServiceAccountToken: false });

/** Every cluster gets the very same objects, so that the applier hashes them only once. */
const rendered = memoize((rules: Rule[]) => ({ full: render(rules, true), removing: render(rules, false) }));

/** Karpenter's rights in the guest. It can read no Secret; without `mayLaunch` it can only remove nodes. */
export function guestRbac(providerRules: Rule[], mayLaunch: boolean): Manifest[] {
  const rights = rendered(providerRules);
  return mayLaunch ? rights.full : rights.removing;
}

function render(providerRules: Rule[], mayLaunch: boolean): Manifest[] {
  const clusterRules = [
    rule('', ['pods', 'nodes', 'namespaces', 'events', 'podtemplates', 'replicationcontrollers'], READ),
    rule('', ['persistentvolumes', 'persistentvolumeclaims'], READ),
    rule('apps', ['daemonsets', 'deployments', 'replicasets', 'statefulsets'], READ),
    rule('storage.k8s.io', ['storageclasses', 'csinodes', 'volumeattachments'], READ),
    rule('policy', ['poddisruptionbudgets'], READ),
    rule('', ['events'], ['create', 'patch']),
    rule('', ['nodes'], [...EDIT, 'delete']),
    rule('', ['pods'], ['delete']),
    rule('', ['pods/eviction'], ['create']),
    rule('karpenter.sh', ['nodeoverlays'], READ),
    rule(
      'karpenter.sh',
      ['nodepools', 'nodepools/status', 'nodeoverlays/status', 'nodeclaims/status'],
      [...READ, ...EDIT],
    ),
    rule('karpenter.sh', ['nodeclaims'], [...READ, ...EDIT, 'delete', ...(mayLaunch ? ['create'] : [])]),
    // OpenShift requires this of whoever sets an owner reference that blocks deletion.
    rule('karpenter.sh', ['nodepools/finalizers', 'nodeclaims/finalizers'], ['update']),
    rule('autoscaling.x-k8s.io', ['capacitybuffers'], READ),
    rule('autoscaling.x-k8s.io', ['capacitybuffers/status'], [...READ, ...EDIT]),
    ...providerRules,
  ];
  const namespaceRules = [
    rule('coordination.k8s.io', ['leases'], ['create']),
    rule('coordination.k8s.io', ['leases'], ['get', 'watch', ...EDIT], [KARPENTER]),
    rule('', ['services'], ['get'], ['kube-dns']),
  ];
  return [
    ...grant(GUEST_ACCOUNT, { name: KARPENTER }, clusterRules),
    ...grant(GUEST_ACCOUNT, { name: KARPENTER, namespace: GUEST_ACCOUNT.namespace }, namespaceRules),
  ];
}
