import type { ClusterRecord } from '../api/record.ts';

export interface AwsFacts {
  accountID: string | undefined;
  /** The issuer of the cluster's ServiceAccount tokens, which the role must trust. */
  issuerURL: string | undefined;
  /** Tags for every machine. An `enforced` tag wins over a node class's tag with the same key. */
  tags: { key: string; value: string; enforced: boolean }[];
  instanceProfile: string | undefined;
  vpcID?: string | undefined;
  /** The cluster's subnets have no NAT, so each machine needs a public address. */
  publicIPs?: boolean;
}

export interface NodeNetwork {
  subnetIDs: string[];
  /** Undefined until the platform has created it. */
  securityGroupID: string | undefined;
}

export interface ClusterConflict {
  message: string;
  /** True if another cluster's machines have the same tags, so that no machine may be terminated by its tags. */
  sharesMachines: boolean;
}

/** A hosted cluster as its platform sees it now. Its own API server is called the guest. */
export interface HostedCluster {
  /** namespace/name, as on its Autoprovisioner. */
  key: string;
  namespace: string;
  name: string;
  platform: 'hypershift' | 'cluster-api';
  /** The uid of the HostedCluster or Cluster object. Undefined once that object is gone. */
  uid: string | undefined;
  /** An object with this owner reference is garbage-collected with the cluster. */
  ownerReference: object | undefined;
  labels: Record<string, string>;
  /** The name that identifies the cluster in the cloud, for example in tags. */
  infraID: string;
  /** In lower case. It also names the default provider. This and the next two fields are empty if unknown. */
  cloud: string;
  region: string;
  version: string;
  /** The namespace of the management cluster in which Karpenter runs. */
  controlPlaneNamespace: string;
  deletedAt: number | undefined;
  /** Set while the cluster is paused through its platform. It is when the pause ends, which may be Infinity. */
  pausedUntil: number | undefined;
  /** The cluster's object vanished and we saw no deletion, so it may have moved. It then counts as paused. */
  abandoned?: boolean;
  /** The uid of a newer object with this cluster's name. It may be a different cluster, or this one restored. */
  namesake?: string | undefined;
  conflict?: ClusterConflict | undefined;
  /** What the operator has stored about the cluster. It is written before anything is installed, and removed last. */
  record: ClusterRecord | undefined;
  /** Set if the platform's nodes can boot only with Ignition. It is a sentence that says so, for a condition. */
  ignitionRequirement?: string | undefined;
  /** Set if the platform knows the network of the cluster's other nodes. Otherwise the settings must name one. */
  nodeNetwork?: NodeNetwork | undefined;
  aws?: AwsFacts | undefined;
  /** The platform's own pools, with the names of their machine configs. */
  otherPools?: { name: string; config: string[]; isAutoscaled: boolean }[] | undefined;
}

/** Enough to find a cluster's machines, together with its settings. */
export type CloudLocation = Pick<HostedCluster, 'infraID' | 'region'>;

export interface Subnet {
  id: string;
  zone: string;
}
