import * as z from 'zod';
import { ANNOTATIONS } from '../../api/names.ts';
import type { ClusterRecord } from '../../api/record.ts';
import type { ClusterConflict, HostedCluster } from '../../contracts/cluster.ts';
import { findCondition } from '../../kube/objects/metadata.ts';
import { keyOf, type Ref } from '../../kube/objects/resources.ts';
import { readRecord } from '../shared/record.ts';
import { ownerReference } from '../shared/shims.ts';
import {
  HostedClusters,
  hypershift,
  type ControlPlaneObject,
  type HostedClusterObject,
  type NodePoolObject,
} from './objects.ts';
import { completedReleases } from './releases.ts';

export interface ClusterObjects {
  ref: Required<Ref> & { namespace: string };
  hostedCluster: HostedClusterObject | undefined;
  controlPlane: ControlPlaneObject | undefined;
  pools: NodePoolObject[];
}

/** Another hosted cluster that shares a name which must be unique. */
export interface Duplicate {
  key: string;
  shares: 'infraID' | 'control plane namespace';
  hasKarpenter: boolean;
}

const Rfc3339 = z.iso.datetime({ offset: true });

export function controlPlaneNamespace({ namespace, name }: Ref): string {
  return `${namespace}-${name.replaceAll('.', '-')}`;
}

export function shimPools({ pools }: ClusterObjects): NodePoolObject[] {
  return pools.filter(({ metadata }) => metadata.annotations[ANNOTATIONS.shim] !== undefined);
}

export function hasNativeKarpenter({ hostedCluster, controlPlane }: ClusterObjects): boolean {
  return Boolean((hostedCluster ?? controlPlane)?.spec.autoNode?.provisionerConfig?.name);
}

export function recordOf({ controlPlane }: ClusterObjects): ClusterRecord | undefined {
  return readRecord(controlPlane?.metadata.annotations, 'the HostedControlPlane');
}

/** A HostedCluster with another infraID is a later cluster that only has the same name. */
export function namesakeOf(objects: ClusterObjects): string | undefined {
  const { hostedCluster } = objects;
  const infraID = recordOf(objects)?.infraID;
  return infraID && hostedCluster?.spec.infraID !== infraID ? hostedCluster?.metadata.uid : undefined;
}

export function describeCluster(
  objects: ClusterObjects,
  duplicates: Duplicate[],
  now: number,
): HostedCluster | undefined {
  const { ref, controlPlane } = objects;
  const record = recordOf(objects);
  const namesake = namesakeOf(objects);
  const hostedCluster = namesake ? undefined : objects.hostedCluster;
  // If the HostedCluster was removed by force, we must still clean up a control plane that has our record.
  const source = hostedCluster ?? (record && controlPlane);
  if (!source) return undefined;

  const deletedAt =
    (hostedCluster ? hostedCluster.metadata.deletionTimestamp : record?.deletedAt) ??
    controlPlane?.metadata.deletionTimestamp;
  const isAbandoned = !hostedCluster && !deletedAt;
  return {
    key: keyOf(ref),
    ...ref,
    platform: 'hypershift',
    uid: hostedCluster?.metadata.uid,
    namesake,
    ownerReference: hostedCluster && ownerReference(HostedClusters, hostedCluster.metadata),
    labels: hostedCluster?.metadata.labels ?? {},
    infraID: record?.infraID ?? source.spec.infraID,
    cloud: source.spec.platform.type.toLowerCase(),
    region: record?.region ?? source.spec.platform.aws?.region ?? '',
    version: completedReleases(hostedCluster)[0]?.version ?? '',
    controlPlaneNamespace: controlPlaneNamespace(ref),
    deletedAt: deletedAt ? Date.parse(deletedAt) : undefined,
    pausedUntil: isAbandoned ? Infinity : pauseEnd(source.spec.pausedUntil, now),
    abandoned: isAbandoned,
    conflict: duplicateConflict(duplicates, record !== undefined) ?? nativeConflict(objects),
    record,
    ignitionRequirement: "HyperShift's nodes boot with Ignition",
    ...awsFacts(objects),
    otherPools: otherPools(objects),
  };
}

/** Follows HyperShift, which treats a value that it cannot parse as no pause. */
function pauseEnd(pausedUntil: string | undefined, now: number): number | undefined {
  if (pausedUntil === 'true' || pausedUntil === 'True') return Infinity;
  const time = Rfc3339.safeParse(pausedUntil).data;
  return time && Date.parse(time) > now ? Date.parse(time) : undefined;
}

/** A duplicate without a Karpenter cannot stop one that is installed. Otherwise any tenant could stop another's. */
function duplicateConflict(duplicates: Duplicate[], isInstalled: boolean): ClusterConflict | undefined {
  const duplicate = duplicates.find(({ hasKarpenter }) => hasKarpenter || !isInstalled);
  if (!duplicate) return undefined;
  return {
    message: `hosted cluster ${duplicate.key} has the same ${duplicate.shares}; delete one of the two`,
    sharesMachines: duplicate.shares === 'infraID',
  };
}

function nativeConflict(objects: ClusterObjects): ClusterConflict | undefined {
  if (hasNativeKarpenter(objects)) {
    const message =
      "HyperShift runs its own Karpenter here; remove the HostedCluster's spec.autoNode to switch";
    return { message, sharesMachines: false };
  }
  const native = findCondition(objects.hostedCluster?.status?.conditions ?? [], 'AutoNodeEnabled');
  if (native?.status !== 'True' && native?.reason !== 'AutoNodeProgressing') return undefined;
  const message =
    "HyperShift's own Karpenter is still there; wait for AutoNodeEnabled to show AutoNodeNotConfigured";
  return { message, sharesMachines: false };
}

function otherPools({ pools }: ClusterObjects): HostedCluster['otherPools'] {
  return pools
    .filter(({ metadata }) => !metadata.annotations[ANNOTATIONS.shim] && !metadata.deletionTimestamp)
    .map(({ metadata, spec }) => ({
      name: metadata.name,
      config: spec.config.flatMap(({ name }) => name ?? []),
      isAutoscaled: spec.autoScaling !== undefined,
    }));
}

function awsFacts(objects: ClusterObjects): Pick<HostedCluster, 'aws' | 'nodeNetwork'> {
  const { hostedCluster, controlPlane, pools } = objects;
  const spec = (hostedCluster ?? controlPlane)?.spec;
  const aws = spec?.platform.aws;
  if (!aws) return {};
  const workers = pools
    .filter((pool) => !pool.metadata.annotations[ANNOTATIONS.shim])
    .map((pool) => pool.spec.platform.aws);
  const subnets = [aws.cloudProviderConfig?.subnet, ...workers.map((worker) => worker?.subnet)];
  const poolProfile =
    workers.find((worker) => worker?.instanceProfile)?.instanceProfile ??
    // What HyperShift gives a NodePool that names none.
    (workers.length > 0 ? `${spec.infraID}-worker-profile` : undefined);
  const facts = {
    accountID: aws.rolesRef?.nodePoolManagementARN?.match(/^arn:[^:]+:iam::(\d{12}):/)?.[1],
    issuerURL: spec.issuerURL,
    tags: aws.resourceTags.map(({ key, value, overridePolicy }) => ({
      key,
      value,
      enforced: overridePolicy !== 'Allow',
    })),
    instanceProfile:
      hostedCluster?.metadata.annotations[hypershift('aws-karpenter-default-instance-profile')] ??
      poolProfile,
    vpcID: aws.cloudProviderConfig?.vpc,
    publicIPs: hostedCluster?.metadata.annotations[hypershift('aws-machine-public-ips')] === 'true',
  };
  const nodeNetwork = {
    securityGroupID: hostedCluster?.status?.platform?.aws?.defaultWorkerSecurityGroupID,
    subnetIDs: [...new Set(subnets.flatMap((subnet) => subnet?.id ?? []))],
  };
  return { aws: facts, nodeNetwork };
}
