// Reads a cluster's ordinary NodePools, for `autoprovision convert`.
import parseDuration from 'parse-duration';
import * as z from 'zod';
import { ANNOTATIONS } from '../../api/names.ts';
import type { PlatformPool } from '../../contracts/platform-pool.ts';
import { Identity } from '../../kube/objects/metadata.ts';
import { StringMap } from '../../util/schemas.ts';
import type { ClusterContext } from './context.ts';
import { hypershift, NodePools } from './objects.ts';
import { completedReleases } from './releases.ts';

const Text = z.string().optional();
const Names = z.array(z.object({ name: z.string() })).default([]);
const Reference = z.object({
  id: Text,
  filters: z.array(z.object({ name: z.string(), values: z.array(z.string()) })).optional(),
});

const Aws = z.object({
  instanceType: z.string(),
  instanceProfile: Text,
  ami: Text,
  imageType: Text,
  subnet: Reference.optional(),
  securityGroups: z.array(Reference).default([]),
  rootVolume: z
    .object({
      size: z.number(),
      type: z.string(),
      iops: z.number().optional(),
      encrypted: z.boolean().optional(),
      encryptionKey: Text,
    })
    .optional(),
  resourceTags: z.array(z.object({ key: z.string(), value: z.string() })).default([]),
  placement: z
    .object({
      tenancy: Text,
      marketType: Text,
      spot: z.object({ maxPrice: Text }).optional(),
      capacityReservation: z.object({ id: Text }).optional(),
    })
    .default({}),
});

const WorkerPool = z.object({
  metadata: Identity.extend({ annotations: StringMap.default({}) }),
  spec: z.object({
    clusterName: z.string(),
    arch: z.string().default('amd64'),
    release: z.object({ image: z.string() }),
    replicas: z.number().optional(),
    autoScaling: z.object({ min: z.number().default(0), max: z.number() }).optional(),
    config: Names,
    tuningConfig: Names,
    nodeLabels: StringMap.default({}),
    taints: z.array(z.object({ key: z.string(), value: Text, effect: z.string() })).default([]),
    nodeDrainTimeout: Text,
    nodeVolumeDetachTimeout: Text,
    management: z.object({ upgradeType: z.string(), autoRepair: z.boolean().optional() }),
    platform: z.object({ aws: Aws.optional() }),
  }),
});
type WorkerPool = z.infer<typeof WorkerPool>;

/** HyperShift's own nodes have these. Karpenter knows a label only if its NodePool has it. */
const WORKER_LABELS = {
  'node-role.kubernetes.io/worker': '',
  [hypershift('nodepool-globalps-enabled')]: 'true',
};

export async function listWorkerPools(context: ClusterContext): Promise<PlatformPool[]> {
  const { ref, hostedCluster } = context.objects();
  const pools = await context.client.list(NodePools, WorkerPool, { namespace: ref.namespace });
  const release = completedReleases(hostedCluster)[0]?.image ?? hostedCluster?.spec.release.image;
  return pools
    .filter(({ metadata, spec }) => spec.clusterName === ref.name && !metadata.annotations[ANNOTATIONS.shim])
    .map((pool) => toPlatformPool(pool, release, hostedCluster?.spec.infraID ?? ''));
}

function toPlatformPool(pool: WorkerPool, release: string | undefined, infraID: string): PlatformPool {
  const { metadata, spec } = pool;
  const { aws } = spec.platform;
  return {
    name: metadata.name,
    architecture: spec.arch,
    labels: { ...WORKER_LABELS, ...spec.nodeLabels },
    taints: spec.taints,
    config: spec.config.map(({ name }) => name),
    maxNodes: spec.autoScaling?.max,
    // HyperShift takes zero to mean that a drain never times out.
    drainTimeout: parseDuration(spec.nodeDrainTimeout ?? '') ? spec.nodeDrainTimeout : undefined,
    aws: aws && {
      ...aws,
      instanceProfile: aws.instanceProfile ?? `${infraID}-worker-profile`,
      tags: Object.fromEntries(aws.resourceTags.map(({ key, value }) => [key, value])),
      isSpot: aws.placement.marketType === 'Spot',
      capacityReservationID: aws.placement.capacityReservation?.id,
    },
    omitted: omissions(pool, release),
  };
}

function omissions({ spec }: WorkerPool, release: string | undefined): string[] {
  const { ami, imageType, placement } = spec.platform.aws ?? {};
  const least = spec.autoScaling?.min ?? spec.replicas ?? 0;
  const sentences = [
    least > 0 && `it keeps at least ${least} nodes, and Karpenter keeps only those that pods need`,
    spec.release.image !== release &&
      "it runs another release than the cluster, and Karpenter's nodes follow the cluster's unless you pin one",
    spec.tuningConfig.length > 0 && "tuningConfig applies only to HyperShift's own pools",
    spec.management.upgradeType === 'InPlace' && 'it is upgraded in place, and Karpenter replaces nodes',
    spec.management.autoRepair && "autoRepair needs Karpenter's feature gate NodeRepair",
    spec.nodeVolumeDetachTimeout && 'Karpenter has no nodeVolumeDetachTimeout',
    ami && `it boots ${ami}, and Karpenter's nodes boot the image of their release`,
    imageType === 'Windows' && "it runs Windows, and Karpenter's nodes run Linux",
    placement?.tenancy &&
      placement.tenancy !== 'default' &&
      `its tenancy is ${placement.tenancy}, and Karpenter's machines get the default`,
    placement?.spot?.maxPrice && 'Karpenter has no highest Spot price',
  ];
  return sentences.flatMap((sentence) => (typeof sentence === 'string' && sentence ? sentence : []));
}
