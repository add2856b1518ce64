export const GROUP = 'autoprovision.dev';
export const VERSION = 'v1alpha1';

/** The field manager of every write, and the value of the managed-by label. */
export const OPERATOR = 'autoprovision';
export const MANAGED_BY_LABEL = 'app.kubernetes.io/managed-by';
export const MANAGED = { [MANAGED_BY_LABEL]: OPERATOR };
export const MANAGED_SELECTOR = `${MANAGED_BY_LABEL}=${OPERATOR}`;

/** Karpenter's Deployment, ServiceAccount and Secret. HyperShift deletes objects named karpenter*. */
export const KARPENTER = 'autoprovision-karpenter';
/** Karpenter's ServiceAccount in the guest cluster. The cloud trusts its tokens too. */
export const GUEST_ACCOUNT = { namespace: 'kube-system', name: 'karpenter' };
export const GUEST_STATUS = { namespace: 'kube-system', name: 'autoprovision-status' };
/** In the operator's namespace: the clusters whose turn it is to upgrade Karpenter, or to replace nodes. */
export const UPGRADES_CONFIGMAP = 'autoprovision-upgrades';
/** In the operator's namespace: each cluster's backup Secret, and its ServiceAccount for cloud tokens. */
export const BACKUP_PREFIX = 'autoprovision-cluster-';

/** The node class that the operator creates in each guest. */
export const DEFAULT_CLASS = 'default';

export const FINALIZER = `${GROUP}/nodes`;

/** Marks a namespace that we created for one cluster's Karpenter. */
export const HOME_LABEL = `${GROUP}/karpenter`;

export const ANNOTATIONS = {
  /** On the object that has our finalizer: the last gate value and settings that worked. */
  record: `${GROUP}/record`,
  /** On a namespace that we created: the hosted cluster that it belongs to. */
  cluster: `${GROUP}/cluster`,
  /** On a namespace of ours: when its cluster's deletion began. */
  deletedAt: `${GROUP}/deleted-at`,
  /** On what we apply: a digest of the manifest. */
  applied: `${GROUP}/applied`,
  /** On Karpenter's Secret: when its tokens are renewed. */
  tokens: `${GROUP}/tokens`,
  /** On Karpenter's pod: a digest of the files that it reads only at start. */
  files: `${GROUP}/files`,
  /** Set by an admin on an Autoprovisioner, to let a Karpenter start that is being held back. */
  acknowledge: `${GROUP}/acknowledge`,
  /** On an Autoprovisioner: the `since` of the record that `release` removed, so that nothing puts it back. */
  released: `${GROUP}/released`,
  /** On an Autoprovisioner: `release` could not reach the guest, so our objects there are no sign of a lost record. */
  leftInGuest: `${GROUP}/left-in-guest`,
  /** Set by a tenant on a node class, to pin its nodes to a version. */
  version: `${GROUP}/version`,
  /** Set by a tenant on a node class, to choose one of `nodes.profiles`. */
  profile: `${GROUP}/profile`,
  /** On a shim (a pool of zero machines that makes the platform issue userdata): which of the cluster's it is. */
  shim: `${GROUP}/shim`,
  /** On a shim: its release runs on both architectures. The value has the arm64 image, once that is known. */
  multiArch: `${GROUP}/multi-arch`,
  /** On a node class: the values that the operator filled in. */
  injected: `${GROUP}/injected`,
  /** On a node class: the fields that the operator puts back if they are removed, one to a line. */
  requiredFields: `${GROUP}/required-fields`,
  /** On a node class: how far a token rotation has got. */
  rotation: `${GROUP}/rotation`,
  /** On a NodeClaim: its node class hash, saved here during a token rotation so that the node does not drift. */
  shieldedHash: `${GROUP}/shielded-hash`,
  /** On a NodeClaim: Karpenter may not end this node for its age yet, because it could not be replaced. */
  expiryDeferred: `${GROUP}/expiry-deferred`,
  /** On a NodeClaim whose replacement waits for a window: a digest of the config that it booted with, and its image. */
  replacementDeferred: `${GROUP}/replacement-deferred`,
  /** On a NodePool: the limits that we have lowered for a while, and what they were. */
  ceiling: `${GROUP}/ceiling`,
} as const;
