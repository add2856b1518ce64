import { annotationPolicy, ON_NODE_CLASSES } from '../../api/annotations.ts';
import { launchRules } from './allow.ts';
import { convertPool } from './convert.ts';
import { accessPolicies } from './iam/policies.ts';
import type { Provider } from '../../contracts/provider.ts';
import { READ, rule } from '../../kube/objects/rbac.ts';
import { base64 } from '../../util/schemas.ts';
import { Ec2Cloud, SharedSdk } from './cloud.ts';
import { delivery } from './delivery.ts';
import { ENV_RULES } from './environment.ts';
import { classPolicies } from './nodeclass/admission.ts';
import { refusedClasses } from './nodeclass/allowed.ts';
import { awsCrds } from './nodeclass/crd.ts';
import { handOver } from './nodeclass/hand-over.ts';
import { NodeClass, NodeClassResource } from './nodeclass/node-class.ts';
import { Ec2NodeClasses } from './nodeclass/node-classes.ts';
import { completeSettings, regionOf, roleOf, withLatestRules } from './settings.ts';

const CONSTANT_ENV = {
  // Neither is used with a custom image. Unset, the first makes Karpenter call EKS, and the second
  // puts the guest's CA into the drift hash, so that a new CA would replace every node.
  CLUSTER_ENDPOINT: 'https://unused.invalid',
  CLUSTER_CA_BUNDLE: base64('unused'),
  AWS_SDK_LOAD_CONFIG: 'true',
  // Karpenter must never fall back on the identity of the management cluster's node.
  AWS_EC2_METADATA_DISABLED: 'true',
};

const sdk = new SharedSdk();

export const aws: Provider = {
  name: 'aws',
  defaultImage: 'public.ecr.aws/karpenter/controller:1.14.1',
  reservedEnv: [
    ...Object.keys(CONSTANT_ENV),
    ...['CLUSTER_NAME', 'AWS_REGION', 'AWS_SHARED_CREDENTIALS_FILE', 'AWS_CONFIG_FILE', 'AWS_PROFILE'],
    ...['AWS_ACCESS_KEY_ID', 'AWS_SECRET_ACCESS_KEY', 'AWS_ROLE_ARN', 'AWS_WEB_IDENTITY_TOKEN_FILE'],
  ],
  envRules: ENV_RULES,
  tokenAudience: 'sts.amazonaws.com',
  delivery,
  crds: awsCrds,
  guestRules: [
    rule('karpenter.k8s.aws', ['ec2nodeclasses', 'ec2nodeclasses/status'], [...READ, 'update', 'patch']),
  ],
  classPins: { resource: NodeClassResource, schema: NodeClass },
  settingNotes: {
    'aws.instanceProfile':
      'aws.instanceProfile is for new machines of node classes that name none, and replaces no node.',
  },
  interruptionReasons: [
    'SpotInterrupted',
    'CapacityReservationInstanceInterrupted',
    'InstanceStopping',
    'InstanceTerminating',
    'InstanceUnhealthy',
  ],
  nodeImages: (settings) => settings.aws?.imageIDs,
  defersReplacement: true,
  convertPool,
  nodeClassKind: NodeClassResource,
  launchRules,
  withRules: withLatestRules,
  refusedClasses,
  admissionPolicies: (cluster, settings) => [
    ...classPolicies(cluster, settings),
    ...annotationPolicy(NodeClassResource, ON_NODE_CLASSES),
  ],
  completeSettings,
  accessPolicies,

  withCredentials: (stored, latest) => ({
    ...stored,
    aws: { ...stored.aws, roleARN: latest.aws?.roleARN ?? stored.aws?.roleARN },
  }),

  identity(settings) {
    const role = roleOf(settings);
    // Machines in one region cannot be seen from another either.
    const where = settings.aws?.region ? ` in ${settings.aws.region}` : '';
    return { principal: role + where, account: (role.split(':')[4] ?? '') + where };
  },

  pod(cluster, settings, paths) {
    const { interruptionQueue, isolatedVPC, allow } = settings.aws ?? {};
    const credentials = [
      '[default]',
      `role_arn = ${roleOf(settings)}`,
      `web_identity_token_file = ${paths.cloudToken}`,
      'sts_regional_endpoints = regional',
    ];
    return {
      files: { credentials: `${credentials.join('\n')}\n` },
      env: {
        ...CONSTANT_ENV,
        CLUSTER_NAME: cluster.infraID,
        AWS_REGION: regionOf(cluster, settings),
        AWS_SHARED_CREDENTIALS_FILE: `${paths.folder}/credentials`,
        ...(interruptionQueue && { INTERRUPTION_QUEUE: interruptionQueue }),
        ...(isolatedVPC && { ISOLATED_VPC: 'true' }),
        // Karpenter tries out its rights with a type of its own choice, which the role may not be allowed to launch.
        ...((allow?.instanceTypes ?? allow?.capacityTypes) && { DISABLE_DRY_RUN: 'true' }),
      },
    };
  },

  cloud(cluster, settings, scope) {
    const { infraID } = cluster;
    const region = regionOf(cluster, settings);
    const target = { region, infraID, roleARN: roleOf(settings), isolatedVPC: settings.aws?.isolatedVPC };
    return new Ec2Cloud(target, scope, sdk);
  },

  nodeClasses: (scope) => new Ec2NodeClasses(scope),
  handOver,
};
