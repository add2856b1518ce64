/** Every reason that a condition can carry, and what to do about it. The manual is generated from this. */
export const REASONS = {
  AsExpected: 'Nothing.',
  Waiting: 'Nothing: an earlier step has to finish first.',
  Reconciling: 'Nothing: a change is being carried out.',
  RequestFailed: 'A request to an API server failed and is retried. If it lasts, the message has the cause.',

  GateDisabled:
    'To give the cluster a Karpenter, set the Autoprovision gate in a policy or its Autoprovisioner.',
  InvalidPolicy: 'Correct the policy that the message names. Until then the cluster keeps its last settings.',
  InvalidOverride: "Correct the Autoprovisioner's spec. Until then the cluster keeps its last settings.",
  SettingIgnored:
    "Remove the setting from the Autoprovisioner. It has no effect on this cluster's platform or provider.",
  UnknownAnnotation: 'Correct or remove the annotation that the message names.',
  ClusterNotFound: 'Create the hosted cluster, or delete this Autoprovisioner.',
  ClusterUnreadable: 'Correct the field that the message names. Until then the cluster is left as it is.',
  UnsupportedPlatform: "No provider serves this cluster's platform. Switch the gate off for it.",
  Conflict: 'Remove what the message names. Nodes are kept meanwhile.',
  Suspended: 'Remove suspend from the source that the message names.',
  PlatformPaused: "Lift the hosted cluster's pause once its migration or restore is done.",
  NodesRetained: 'Switch the gate on again, or set it to false with whenDisabled: Drain to remove the nodes.',
  Draining: 'Nothing, unless it lasts: then look for PodDisruptionBudgets that allow no eviction.',
  NoOtherNode:
    'Add a Ready, schedulable node that Karpenter does not own, with no taint that the pods do not tolerate.',
  MachinesWithoutClaims:
    'End the machines that the message names, or keep them and run `autoprovision release`.',
  Removing: 'Nothing: what the operator added is being removed.',
  Deleting: 'Nothing: machines are being ended. Past the deletion timeout the operator ends them itself.',

  ControlPlaneNotReady: "Nothing, unless it lasts: then look at the hosted cluster's own conditions.",
  KubeconfigRefused:
    'The Secret must hold an https server with an inline CA and inline credentials, and no more.',
  GuestUnreachable: "Check the guest's API server and the network path to it. Nothing changes meanwhile.",
  LimitExceeded: 'Have the tenant remove what the message names. No other cluster is affected.',
  InvalidConfigMap: "Create or correct the ConfigMap that the message names, in the operator's namespace.",
  CrdsNotEstablished: 'Nothing, unless it lasts: then look at the status of the CRD in the guest.',
  CrdUpgradeBlocked:
    "Migrate the guest's stored objects and trim the CRD's status.storedVersions, or keep the old CRDs.",

  RoleMissing: 'Set aws.roleARN in a policy or in the Autoprovisioner.',
  SettingMissing: 'Set what the message names.',
  InvalidSettings: 'Correct the setting that the message names.',
  AccountChangeRefused: 'Drain the nodes first: the new role could neither see nor end them.',
  CloudCallFailed: 'Check that the role exists and has the policies that `autoprovision iam` prints.',
  DhcpDomainUnknown:
    'Give the role the policy that `autoprovision iam` prints now. Only a VPC with its own DHCP domain needs it.',
  ResourceGroupShared:
    'Give the cluster a node resource group of its own, and name or tag it after the cluster. Nodes are kept.',
  SecurityGroupMissing: 'Leave exactly one network security group of that name in the node resource group.',
  UnboundedCrdsMissing: 'Install Unbounded in the guest, with its MachineClass and MachineAllocation CRDs.',

  ShimPending: 'Nothing, unless it lasts: then look at the conditions of the object that the message names.',
  ShimInvalid:
    'Correct the release, machine config or template that the message names. New nodes cannot get fresh tokens.',
  MachineConfigMissing:
    "Create the ConfigMap in the cluster's namespace, or take it out of nodes.config. Shims keep their release and config.",
  Arm64ImageMissing:
    'Correct what the message names, or use a release that has arm64 in the region. amd64 nodes are not affected.',
  ShimNameTaken: 'Replace the object that the message names with one of another name.',
  TemplateMissing:
    "Set clusterAPI.template in a policy, and create that KubeadmConfigTemplate in the Cluster's namespace.",
  UserDataTooLarge:
    'Shrink the userdata or, on Cluster API, set payloadStore in a policy. Classes keep their previous userdata.',
  PayloadStoreFailed:
    'Check the bucket and the Secret that payloadStore names. Classes keep their previous userdata.',
  TokenStale:
    "The platform has stopped refreshing the shim's userdata. Look at the shim NodePool's conditions.",
  UnknownRelease: "Pin a version that the cluster's history shows as Completed.",
  UnknownProfile:
    'Name a profile that the cluster has in nodes.profiles, or remove the annotation from the node class.',
  VersionSkew:
    'Move or remove the pin, so that nodes are within the supported distance of the control plane.',

  InstanceProfileMissing: 'Set aws.instanceProfile in a policy or in the Autoprovisioner.',
  NodeClassInvalid: 'Correct the node class that the message names. It keeps its previous userdata.',
  NodeClassNotReady:
    "Look at the class's conditions in the guest: its subnets, security group or the role's rights are amiss.",
  TooManyShims: 'Use fewer distinct kubelet settings and version pins across the node classes.',
  IgnitionUnsupported: 'Use a Cluster API template in the cloud-config format, or another provider.',
  KubeletVersionMismatch:
    "Remove clusterAPI.version, or set it to the API server's. A version with a suffix cannot be served.",
  TokenExpired: 'The class has no fresh token. Look at ShimReady, and check that Karpenter runs.',
  NodeClassMissing: 'Create the node class that the NodePool names, or correct the name.',
  NodeClassTerminating:
    'Point the NodePool at another class. A class that is being deleted launches nothing.',
  TooManyNodeClasses:
    'Delete node classes. Those with nodes or a NodePool are served first, and then the oldest.',
  UserDataMissing: 'Nothing, unless it lasts: then look at the conditions ShimReady and NodeClassesReady.',
  LaunchesFailing:
    'Find out with `autoprovision status` why machines do not join. The class reopens when a trial launch joins.',
  LimitReached: 'Raise the limit, or have the tenant use less. Drifted and expired nodes wait for room too.',
  NotAllowed:
    'Have the tenant correct the node class or NodePool that the message names, or widen aws.allow.',
  Hibernating: 'Nothing. To wake the cluster, set hibernate to false, or wait for its schedule to end.',
  HibernationNotOrdered:
    "To hibernate the cluster, give the order in its Autoprovisioner, or change the policy's order.",
  OverLimit: 'Have the tenant remove nodes, or raise the limit. No node that has joined is ended for it.',
  NodesNotAllowed:
    'Delete the NodeClaims of these machines when it suits. Their replacements follow the rules.',
  GateBypassed:
    'Find out who in the guest got around the launch gate, then run the command in the message. Nodes are kept.',
  NodePoolRefused:
    'Correct the entry of nodePools that the message names. A pool that exists keeps its spec.',

  StartHeld: 'Check the machines that the message names, then run the command in it to accept their loss.',
  KarpenterStarting: "Nothing, unless it lasts: then look at the Deployment's pods.",
  KarpenterFailed: "Look at the Deployment's pods and their logs.",
  UpgradeQueued: 'Nothing: other clusters are upgrading, or a token rotation is finishing.',
  UpgradeHalted: 'Fix or roll back the cluster whose upgrade failed. This cluster keeps its version.',

  RolloutQueued: 'Nothing: other clusters are replacing their nodes first.',
  OutsideWindow: 'Nothing: nodes are replaced in the next maintenance window.',
  NodesBeingReplaced:
    "Nothing, unless it lasts: then look at the NodePools' disruption budgets and at PodDisruptionBudgets.",
  RolloutFailed: 'Undo or correct the change. This cluster then gets that at once, and the rollout goes on.',
  RolloutHalted:
    'Look at the cluster that the message names. This cluster keeps its nodes and their settings.',
  MachineConfigDiffers:
    'Add the ConfigMap to nodes.config or to a profile, if it is not meant for those pools alone.',
  AutoscalerOverlap:
    "Give the platform's pools a fixed number of replicas, so that only Karpenter reacts to pending pods.",
} as const;

export type Reason = keyof typeof REASONS;

export function isReason(text: string): text is Reason {
  return Object.hasOwn(REASONS, text);
}

/** Problems that a cluster's own users cause. They are also reported inside the guest cluster. */
export const TENANTS_TO_FIX: string[] = [
  'NodeClassInvalid',
  'NodeClassMissing',
  'NodeClassTerminating',
  'NotAllowed',
  'TooManyNodeClasses',
  'TooManyShims',
  'UnknownRelease',
  'UnknownProfile',
] satisfies Reason[];

/** Reasons that every healthy cluster passes through. */
export const ROUTINE: string[] = [
  'AsExpected',
  'Waiting',
  'Reconciling',
  'GateDisabled',
  'Suspended',
  'PlatformPaused',
  'NodesRetained',
  'Draining',
  'Hibernating',
  'Removing',
  'Deleting',
  'ControlPlaneNotReady',
  'CrdsNotEstablished',
  'ShimPending',
  'UserDataMissing',
  'KarpenterStarting',
] satisfies Reason[];

/** The conditions of a pass's steps, in order. Ready is true when all of them are, or are false only as a warning. */
export const STEPS = [
  'GateEnabled',
  'GuestReady',
  'CloudReady',
  'ShimReady',
  'NodeClassesReady',
  'KarpenterReady',
  'ApprovalReady',
  'LaunchesAllowed',
] as const;

/** Conditions that inform, and do not count towards Ready. */
export const ADVISORIES = [
  'NodeVersionSupported',
  'Arm64Ready',
  'KarpenterUpToDate',
  'NodesUpToDate',
  'OtherPoolsFit',
  'WithinLimits',
  'NodesAllowed',
  'NodePoolsReady',
  'NodeNamesKnown',
  'NothingIgnored',
  'MachinesTagged',
] as const;

export type ConditionType = (typeof STEPS)[number] | (typeof ADVISORIES)[number] | 'Ready';
