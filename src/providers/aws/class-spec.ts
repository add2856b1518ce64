// What a node class should hold. Pure.
import * as z from 'zod';
import type { Settings } from '../../api/settings.ts';
import { withoutToken } from '../../bootstrap/token.ts';
import type { Bootstrap } from '../../contracts/bootstrap.ts';
import type { AwsFacts, HostedCluster } from '../../contracts/cluster.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { digest } from '../../util/digest.ts';
import { sameJson } from '../../util/json.ts';
import { jsonText } from '../../util/schemas.ts';
import { MAX_USER_DATA_BYTES } from './delivery.ts';
import { clusterTag } from './machine.ts';
import { ClassSpec, type Injected, type NodeClass } from './node-class.ts';
import { DEFAULT_KUBELET } from './shim-request.ts';

export interface ClassInput {
  cluster: HostedCluster;
  settings: Settings;
  shim: string;
  bootstrap: Bootstrap;
}

export interface ClassContent {
  spec: ClassSpec;
  injected: Injected;
}

const RESTRICTED_TAG =
  /^(kubernetes\.io\/cluster|aws:|eks:eks-cluster-name$|karpenter\.sh\/node(pool|claim)$|karpenter\.k8s\.aws\/ec2nodeclass$|$)/;
const ROOT_VOLUME = {
  deviceName: '/dev/xvda',
  ebs: { volumeSize: '120Gi', volumeType: 'gp3', encrypted: true },
};

export function clusterTags(cluster: HostedCluster): AwsFacts['tags'] {
  return (cluster.aws?.tags ?? []).filter(({ key }) => !RESTRICTED_TAG.test(key));
}

/** Our own `default` class, unless a tenant has taken it over by applying a manifest. */
export function isBuiltIn(nodeClass: NodeClass): boolean {
  return nodeClass.hasOurLabel && !nodeClass.isDeclared;
}

/** The spec that edits to our `default` class are undone to, or else the class's own. */
export function baseSpec(nodeClass: NodeClass): ClassSpec {
  return (isBuiltIn(nodeClass) ? nodeClass.injected?.builtIn : undefined) ?? nodeClass.spec;
}

export function defaultClassContent(input: ClassInput): ClassContent {
  // Spelt out, because the API server would add it and the spec would look edited.
  const metadataOptions = {
    httpEndpoint: 'enabled',
    httpProtocolIPv6: 'disabled',
    httpPutResponseHopLimit: 1,
    httpTokens: 'required',
  };
  return render({ metadataOptions }, undefined, true, input);
}

export function classContent(nodeClass: NodeClass, input: ClassInput): ClassContent {
  const wanted = render(baseSpec(nodeClass), nodeClass.injected, isBuiltIn(nodeClass), input);
  const { userData } = nodeClass.spec;
  const keepToken = (): ClassContent => ({
    spec: { ...wanted.spec, userData },
    injected: {
      ...wanted.injected,
      tokenExpiresAt: nodeClass.injected?.tokenExpiresAt ?? wanted.injected.tokenExpiresAt,
    },
  });
  if (userData === wanted.spec.userData) return keepToken();
  // A new token never rides along with another change: if that change is an undo, no node should drift.
  const sameContent = userData !== undefined && contentDigest(userData) === wanted.injected.content;
  return sameContent && !sameJson(keepToken().spec, nodeClass.spec) ? keepToken() : wanted;
}

/** Under the platform's pause, a class with nodes takes a new token and nothing else. */
export function frozenContent({ spec, injected }: NodeClass, { bootstrap }: ClassInput): ClassContent {
  const { userData, tokenExpiresAt } = bootstrap;
  if (contentDigest(userData) !== injected?.content) {
    throw new ConditionError(
      'PlatformPaused',
      'its new userdata would replace nodes, and waits for the pause to end',
    );
  }
  if (userData === spec.userData) return { spec, injected };
  return { spec: { ...spec, userData }, injected: { ...injected, tokenExpiresAt } };
}

function render(
  base: ClassSpec,
  previous: Injected | undefined,
  builtIn: boolean,
  input: ClassInput,
): ClassContent {
  const { userData, tokenExpiresAt } = input.bootstrap;
  const size = Buffer.byteLength(userData);
  if (size > MAX_USER_DATA_BYTES) {
    throw new ConditionError(
      'UserDataTooLarge',
      `the userdata is ${size} bytes, and EC2 allows ${MAX_USER_DATA_BYTES}`,
    );
  }
  const { identity, filledProfile } = identityOf(base, previous, input);
  const {
    userData: oldUserData,
    amiFamily,
    amiSelectorTerms,
    ...filled
  } = { ...withDefaults(base, input), ...identity };
  const { tags, added } = mergeTags(base.tags ?? {}, previous?.tags ?? [], input.cluster);
  return {
    spec: {
      ...filled,
      tags,
      userData,
      amiFamily: 'Custom',
      amiSelectorTerms: byID(
        'imageIDs',
        input.bootstrap.imageIDs.length > 0 ? input.bootstrap.imageIDs : input.settings.aws?.imageIDs,
      ),
    },
    injected: {
      shim: input.shim,
      content: contentDigest(userData),
      tokenExpiresAt,
      tags: added,
      filledProfile,
      builtIn: builtIn ? filled : undefined,
    },
  };
}

/** What is there stays: following the cluster's NodePools would replace nodes whenever those change. */
function withDefaults(spec: ClassSpec, { cluster, settings }: ClassInput): ClassSpec {
  const defaults = cluster.aws
    ? platformDefaults(spec, cluster, cluster.aws)
    : settingsDefaults(spec, settings);
  return { ...defaults, ...spec, kubelet: { ...DEFAULT_KUBELET, ...spec.kubelet } };
}

function platformDefaults(spec: ClassSpec, { infraID }: HostedCluster, aws: AwsFacts): ClassSpec {
  if (!spec.securityGroupSelectorTerms && !aws.securityGroupID) {
    throw new ConditionError('ControlPlaneNotReady', 'the cluster has no default security group yet');
  }
  const privateSubnets = { tags: { 'kubernetes.io/role/internal-elb': '1', [clusterTag(infraID)]: '*' } };
  const knownSubnets = aws.subnetIDs.slice(0, 29).map((id) => ({ id }));
  return {
    subnetSelectorTerms: [privateSubnets, ...knownSubnets],
    securityGroupSelectorTerms: [{ id: aws.securityGroupID }],
    blockDeviceMappings: [ROOT_VOLUME],
  };
}

function settingsDefaults(spec: ClassSpec, { aws = {} }: Settings): ClassSpec {
  return {
    subnetSelectorTerms: spec.subnetSelectorTerms ?? byID('subnetIDs', aws.subnetIDs),
    securityGroupSelectorTerms:
      spec.securityGroupSelectorTerms ?? byID('securityGroupIDs', aws.securityGroupIDs),
    blockDeviceMappings: [{ ...ROOT_VOLUME, deviceName: aws.rootDeviceName ?? ROOT_VOLUME.deviceName }],
  };
}

function byID(setting: string, ids: string[] | undefined): { id: string }[] {
  if (!ids)
    throw new ConditionError(
      'InvalidSettings',
      `the platform has none to give, and aws.${setting} is not set`,
    );
  return ids.map((id) => ({ id }));
}

function identityOf(
  { role, instanceProfile }: ClassSpec,
  previous: Injected | undefined,
  { cluster, settings }: ClassInput,
): { identity: ClassSpec; filledProfile: boolean } {
  const filledProfile = previous?.filledProfile ?? false;
  if (role) return { identity: filledProfile ? { instanceProfile: undefined } : {}, filledProfile: false };
  if (instanceProfile) return { identity: {}, filledProfile };
  const profile = settings.aws?.instanceProfile ?? cluster.aws?.instanceProfile;
  if (!profile) {
    throw new ConditionError(
      'InstanceProfileMissing',
      'aws.instanceProfile is not set, and the cluster has no NodePool to take it from',
    );
  }
  return { identity: { instanceProfile: profile }, filledProfile: true };
}

function mergeTags(
  current: Record<string, string>,
  addedBefore: string[],
  cluster: HostedCluster,
): { tags: Record<string, string> | undefined; added: string[] } {
  const fromCluster = clusterTags(cluster);
  const tags = new Map(Object.entries(current));
  const added: string[] = [];
  for (const key of addedBefore) {
    if (!fromCluster.some((tag) => tag.key === key)) tags.delete(key);
  }
  for (const { key, value, enforced } of fromCluster) {
    const isTenants = tags.has(key) && (tags.get(key) !== value || !addedBefore.includes(key));
    if (isTenants && !enforced) continue;
    tags.set(key, value);
    added.push(key);
  }
  return { tags: tags.size > 0 ? Object.fromEntries(tags) : undefined, added };
}

export function contentDigest(userData: string): string {
  return digest(withoutToken(userData));
}

const LastApplied = jsonText(z.looseObject({ spec: ClassSpec }));

/**
 * kubectl's record of a manifest, less what we overwrite. Otherwise taking those fields
 * out of the manifest, as our refusal asks, would make kubectl delete ours.
 */
export function lastAppliedWithoutOurs(text: string | undefined, cluster: HostedCluster): string | undefined {
  const applied = LastApplied.safeParse(text).data;
  if (!applied) return text;
  const { userData, amiFamily, amiSelectorTerms, ...spec } = applied.spec;
  const enforced = clusterTags(cluster).filter((tag) => tag.enforced);
  const ownTags = Object.entries(spec.tags ?? {}).filter(([key]) => !enforced.some((tag) => tag.key === key));
  spec.tags = ownTags.length > 0 ? Object.fromEntries(ownTags) : undefined;
  return sameJson(spec, applied.spec) ? text : JSON.stringify({ ...applied, spec });
}
