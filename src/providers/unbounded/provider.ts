import { GROUP as OUR_GROUP } from '../../api/names.ts';
import type { Provider } from '../../contracts/provider.ts';
import { wantedImage } from '../../karpenter/images.ts';
import { READ, rule } from '../../kube/objects/rbac.ts';
import { GROUP, MachineAllocations, MachineClasses } from './allocation.ts';
import { AllocationCloud } from './cloud.ts';
import { allocationPolicy } from './policy.ts';

const ENV = { IGNORE_DRA_REQUESTS: 'true' };
/** Unbounded's own manifest switches these off. */
const GATES_OFF = [
  'CapacityBuffer',
  'NodeOverlay',
  'NodeRepair',
  'ReservedCapacity',
  'SpotToSpotConsolidation',
  'StaticCapacity',
];
const DEFAULTS = { replicas: 2, featureGates: Object.fromEntries(GATES_OFF.map((gate) => [gate, false])) };

export const unbounded: Provider = {
  name: 'unbounded',
  defaultImage: undefined,
  reservedEnv: Object.keys(ENV),
  // There is no cloud to sign in to, so this is an audience that nothing accepts.
  tokenAudience: `${OUR_GROUP}/nobody`,
  crds: {
    folder: 'karpenter-unbounded',
    required: ['nodeclaims.karpenter.sh', 'nodepools.karpenter.sh'],
    optional: ['nodeoverlays.karpenter.sh', 'capacitybuffers.autoscaling.x-k8s.io'],
  },
  guestRules: [
    rule(GROUP, [MachineClasses.plural], READ),
    rule(GROUP, [MachineAllocations.plural], [...READ, 'create', 'patch', 'delete']),
    rule('apiextensions.k8s.io', ['customresourcedefinitions'], ['list', 'watch']),
    rule('', ['services'], READ),
    rule('', ['pods'], ['update', 'patch']),
    rule('', ['nodes/status'], ['patch']),
    rule('autoscaling.k8s.io', ['verticalpodautoscalers'], READ),
    rule('autoscaling.x-k8s.io', ['capacitybuffers'], ['update', 'patch']),
  ],
  nodeClassKind: MachineClasses,
  upstreamLease: 'unbounded-karpenter',
  admissionPolicies: allocationPolicy,

  completeSettings(_cluster, settings) {
    wantedImage(unbounded, settings);
    // There is no cloud to trust a token.
    return { ...settings, tokenIssuer: undefined };
  },

  withCredentials: (stored) => stored,
  identity: () => ({ account: 'the guest', principal: 'the guest' }),
  pod: () => ({ env: ENV, files: {}, defaults: DEFAULTS, spreadOverHosts: true }),
  cloud: (_cluster, _settings, scope) => new AllocationCloud(scope),
};
