// Describes a Cluster API Cluster as a HostedCluster. Pure.
import { ANNOTATIONS } from '../../api/names.ts';
import type { ClusterRecord } from '../../api/record.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { keyOf, type Ref } from '../../kube/objects/resources.ts';
import { digest } from '../../util/digest.ts';
import { readRecord } from '../shared/record.ts';
import { ownerReference } from '../shared/shims.ts';
import { Clusters, PAUSED_ANNOTATION, type ClusterObject, type OurObject } from './objects.ts';

export interface ClusterObjects {
  ref: Ref & { namespace: string };
  cluster: ClusterObject | undefined;
  /** The namespace where its Karpenter runs. */
  home: OurObject | undefined;
  pools: OurObject[];
}

/** Maps the kind of a Cluster's infrastructure to its cloud. For any other kind, a policy names the provider. */
const CLOUDS = new Map([
  ['AWSCluster', 'aws'],
  ['AzureCluster', 'azure'],
]);

/**
 * Clusters share namespaces, and their owners can write there. So Karpenter and the record, which
 * decides what image runs, get a namespace of their own.
 */
export function homeNamespace(ref: Ref): string {
  return `autoprovision-${ref.name.replaceAll('.', '-').slice(0, 30)}-${digest(keyOf(ref), 16)}`;
}

/**
 * Karpenter terminates every unknown machine that is tagged with this id, so it must be unique and stable. Names
 * repeat across management clusters, and a uid changes in a move or a restore. The endpoint does neither.
 */
export function infraIDOf(ref: Ref, endpoint: ClusterObject['spec']['controlPlaneEndpoint']): string {
  return endpoint?.host && endpoint.port
    ? `${ref.name}-${digest([keyOf(ref), endpoint.host, endpoint.port], 8)}`
    : '';
}

export function isHyperShifts({ metadata, spec }: ClusterObject): boolean {
  return (
    spec.controlPlaneRef?.apiGroup === 'hypershift.openshift.io' ||
    'hypershift.openshift.io/cluster' in metadata.annotations
  );
}

export function isPaused({ metadata, spec }: ClusterObject): boolean {
  return spec.paused === true || PAUSED_ANNOTATION in metadata.annotations;
}

export function recordOf({ ref, home }: ClusterObjects): ClusterRecord | undefined {
  const stored = readRecord(home?.metadata.annotations, `Namespace ${homeNamespace(ref)}`);
  // Deleting the namespace is the last step of a removal.
  return stored?.removing && home?.metadata.deletionTimestamp ? undefined : stored;
}

/** Where nodes reach the API server. Undefined until the control plane's provider has filled it in. */
export function endpointOf(cluster: ClusterObject | undefined): string | undefined {
  const { host, port } = cluster?.spec.controlPlaneEndpoint ?? {};
  return host && port ? `${host}:${port}` : undefined;
}

/** The uid of a Cluster that was created after the record was. It is a new cluster, or the old one restored. */
export function namesakeOf(objects: ClusterObjects): string | undefined {
  const { cluster, home } = objects;
  const record = recordOf(objects);
  if (!cluster || !home || !record) return undefined;
  const { uid, creationTimestamp } = cluster.metadata;
  // Version 0.1.0 stored no uid.
  const isLater = record.uid ? record.uid !== uid : creationTimestamp > home.metadata.creationTimestamp;
  return isLater ? uid : undefined;
}

/** Whether a newer Cluster of the same name is the recorded one. Throws ConditionError if unknown, or if tags clash. */
export function isRestored(
  record: ClusterRecord,
  { ref, cluster }: Pick<ClusterObjects, 'ref' | 'cluster'>,
  authority: string | undefined,
): boolean {
  const endpoint = endpointOf(cluster);
  if (!endpoint)
    throw new ConditionError('ControlPlaneNotReady', 'the Cluster has no controlPlaneEndpoint yet');
  const hasSameTags = infraIDOf(ref, cluster?.spec.controlPlaneEndpoint) === record.infraID;
  if (!hasSameTags && endpoint !== record.endpoint) return false;
  if (!record.authority || authority === record.authority) return true;
  if (!authority) throw new ConditionError('ControlPlaneNotReady', 'the Cluster has no kubeconfig yet');
  if (!hasSameTags) return false;
  throw new ConditionError(
    'Conflict',
    'an earlier Cluster had this name and endpoint, with another CA, so the machines of both would carry ' +
      `the tags of infraID ${record.infraID}; once none of its machines is left, run \`autoprovision release\``,
  );
}

export function describeCluster(objects: ClusterObjects): HostedCluster | undefined {
  const { ref, home } = objects;
  const record = recordOf(objects);
  const namesake = namesakeOf(objects);
  const cluster = namesake ? undefined : objects.cluster;
  if (!record && (!cluster || isHyperShifts(cluster))) return undefined;

  const deletedAt = cluster
    ? cluster.metadata.deletionTimestamp
    : home?.metadata.annotations[ANNOTATIONS.deletedAt];
  // A Cluster that vanished without a deletion that we saw may have moved elsewhere, with its nodes.
  const countsAsPaused = cluster ? isPaused(cluster) : !deletedAt;
  const { controlPlaneEndpoint, infrastructureRef, topology } = cluster?.spec ?? {};
  return {
    key: keyOf(ref),
    ...ref,
    platform: 'cluster-api',
    uid: cluster?.metadata.uid,
    namesake,
    ownerReference: cluster && ownerReference(Clusters, cluster.metadata),
    labels: cluster?.metadata.labels ?? {},
    infraID: record?.infraID ?? infraIDOf(ref, controlPlaneEndpoint),
    cloud: CLOUDS.get(infrastructureRef?.kind ?? '') ?? '',
    region: '',
    version: topology?.version?.replace(/^v/, '') ?? '',
    controlPlaneNamespace: homeNamespace(ref),
    deletedAt: deletedAt ? Date.parse(deletedAt) : undefined,
    pausedUntil: countsAsPaused ? Infinity : undefined,
    abandoned: !cluster && !deletedAt,
    record,
  };
}
