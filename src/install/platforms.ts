// What each platform needs on the management cluster. RBAC and the admission policy both follow from this.
import { HOME_LABEL, OPERATOR } from '../api/names.ts';
import { SHIM_GROUP, ShimMachinePools } from '../api/shim-pool.ts';
import { READ, rule, type Rule } from '../kube/objects/rbac.ts';
import { ClusterRoles, manifest, type Manifest, type Resource } from '../kube/objects/resources.ts';
import { MachinePools } from '../platforms/cluster-api/objects.ts';
import { ControlPlanes, hypershift, NodePools } from '../platforms/hypershift/objects.ts';

export interface PlatformAccess {
  /** The admission policy limits each write that these rules allow to the operator's own objects. */
  rules: Rule[];
  /** The platform's kinds on which the operator may set its finalizer and its record annotation, and nothing else. */
  finalized: Resource[];
  /** Pools that we create, and that must launch no machine. */
  shims: Resource[];
  /** Marks, with the value "true", the namespaces in which Karpenter may run. */
  namespaceLabel: string;
  /** ConfigMaps in those namespaces that we may take over. */
  adoptedConfigMaps: string[];
  /** Objects that the platform's own controllers need, such as RBAC for our kinds. */
  objects: Manifest[];
}

export const WATCH = ['list', 'watch'];
export const WRITE = ['create', 'patch', 'delete'];

const HYPERSHIFT = 'hypershift.openshift.io';
const CLUSTER_API = 'cluster.x-k8s.io';

export const PLATFORM_ACCESS: PlatformAccess[] = [
  {
    rules: [
      rule(HYPERSHIFT, ['hostedclusters'], READ),
      rule(HYPERSHIFT, ['hostedcontrolplanes'], [...READ, 'patch']),
      rule(HYPERSHIFT, ['nodepools'], [...READ, ...WRITE]),
      rule(CLUSTER_API, ['machinedeployments'], WATCH),
      rule(`infrastructure.${CLUSTER_API}`, ['awsmachinetemplates'], WATCH),
    ],
    finalized: [ControlPlanes],
    shims: [NodePools],
    namespaceLabel: hypershift('hosted-control-plane'),
    adoptedConfigMaps: ['karpenter-subnets'],
    objects: [],
  },
  {
    rules: [
      rule(CLUSTER_API, ['clusters'], WATCH),
      rule(CLUSTER_API, ['machinepools'], [...READ, ...WRITE]),
      rule(`bootstrap.${CLUSTER_API}`, ['kubeadmconfigs'], [...READ, ...WRITE]),
      rule(`bootstrap.${CLUSTER_API}`, ['kubeadmconfigtemplates'], WATCH),
      rule(SHIM_GROUP, [ShimMachinePools.plural], [...READ, ...WRITE]),
      rule('', ['namespaces'], ['get', ...WRITE]),
    ],
    finalized: [],
    shims: [MachinePools],
    namespaceLabel: HOME_LABEL,
    adoptedConfigMaps: [],
    objects: [
      manifest(
        ClusterRoles,
        { name: `${OPERATOR}-cluster-api`, labels: { [`${CLUSTER_API}/aggregate-to-manager`]: 'true' } },
        { rules: [rule(SHIM_GROUP, [ShimMachinePools.plural], [...READ, 'update', 'patch', 'delete'])] },
      ),
    ],
  },
];
