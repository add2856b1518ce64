import { annotationPolicy, ON_NODE_CLASSES } from '../../api/annotations.ts';
import { ANNOTATIONS } from '../../api/names.ts';
import type { Provider } from '../../contracts/provider.ts';
import { allowNarrowing } from '../../karpenter/claim-crd.ts';
import { READ, rule } from '../../kube/objects/rbac.ts';
import { InstanceTypeCatalog } from '../instance-types.ts';
import { accessPolicies } from './access.ts';
import { AzureCloud } from './cloud.ts';
import { AksNodeClasses, AzureNodeClasses } from './node-classes.ts';
import { pod, RESERVED_ENV } from './pod.ts';
import { azureOf, completeSettings, groupPath } from './settings.ts';

/** An AKSNodeClass can neither pin a version nor choose a profile. */
const KNOWN_ANNOTATIONS = ON_NODE_CLASSES.filter(
  (key) => key !== ANNOTATIONS.version && key !== ANNOTATIONS.profile,
);

const catalog = new InstanceTypeCatalog();

export const azure: Provider = {
  name: 'azure',
  defaultImage: 'mcr.microsoft.com/aks/karpenter/controller:1.14.2',
  reservedEnv: RESERVED_ENV,
  tokenAudience: 'api://AzureADTokenExchange',
  crds: {
    folder: 'karpenter-azure',
    required: [
      'aksnodeclasses.karpenter.azure.com',
      'nodeclaims.karpenter.sh',
      'nodeoverlays.karpenter.sh',
      'nodepools.karpenter.sh',
    ],
    optional: ['capacitybuffers.autoscaling.x-k8s.io'],
    adjust: allowNarrowing,
  },
  nodeClassKind: AksNodeClasses,
  guestRules: [
    rule('karpenter.azure.com', ['aksnodeclasses', 'aksnodeclasses/status'], [...READ, 'update', 'patch']),
    rule('apiextensions.k8s.io', ['customresourcedefinitions'], ['list', 'watch']),
    rule('networking.k8s.io', ['networkpolicies'], ['list']),
    rule('cilium.io', ['ciliumnetworkpolicies', 'ciliumclusterwidenetworkpolicies'], ['list']),
    rule('crd.projectcalico.org', ['networkpolicies', 'globalnetworkpolicies'], ['list']),
  ],
  admissionPolicies: () => annotationPolicy(AksNodeClasses, KNOWN_ANNOTATIONS),
  completeSettings,
  accessPolicies,
  pod,

  withCredentials(stored, latest) {
    const { tenantID, clientID } = { ...stored.azure, ...latest.azure };
    return { ...stored, azure: { ...stored.azure, tenantID, clientID } };
  },

  identity(settings) {
    const given = azureOf(settings);
    // Karpenter sees no VM outside its group.
    const account = groupPath(given);
    return { account, principal: `client ${given.clientID} of tenant ${given.tenantID} in ${account}` };
  },

  cloud: ({ infraID }, settings, scope) => new AzureCloud(azureOf(settings), infraID, scope, catalog),
  nodeClasses: (scope) => new AzureNodeClasses(scope),
};
