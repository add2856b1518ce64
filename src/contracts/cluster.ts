import type { ClusterRecord } from '../api/record.ts';

export interface AwsFacts {
  accountID: string | undefined;
  /** The issuer of the cluster's ServiceAccount tokens, which the role must trust. */
  issuerURL: string | undefined;
  /** `enforced` tags win over a node class's own. */
  tags: { key: string; value: string; enforced: boolean }[];
  instanceProfile: string | undefined;
}

export interface NodeNetwork {
  subnetIDs: string[];
  /** Undefined until the platform has created it. */
  securityGroupID: string | undefined;
}

export interface ClusterConflict {
  message: string;
  /** Another cluster's machines carry the same tags, so none may be ended by tag. */
  sharesMachines: boolean;
}

/** A hosted cluster as its platform sees it now. */
export interface HostedCluster {
  /** namespace/name, as on its Autoprovisioner. */
  key: string;
  namespace: string;
  name: string;
  platform: 'hypershift' | 'cluster-api';
  /** Of its object. Undefined once that is gone. */
  uid: string | undefined;
  /** Makes an object go when the cluster does. */
  ownerReference: object | undefined;
  labels: Record<string, string>;
  /** Names the cluster in the cloud. */
  infraID: string;
  /** In lower case; also the default provider. This and the next two are empty where the platform cannot tell. */
  cloud: string;
  region: string;
  version: string;
  /** Where Karpenter runs. */
  controlPlaneNamespace: string;
  deletedAt: number | undefined;
  /** The platform's own pause ends at this time, which may be Infinity. */
  pausedUntil: number | undefined;
  /** Its object went without a deletion, so it may live on elsewhere. It then counts as paused. */
  abandoned?: boolean;
  /** The uid of an object that has the cluster's name, and is not known to be the cluster of the record. */
  namesake?: string | undefined;
  conflict: ClusterConflict | undefined;
  /** Present from before our first side effect until after our last. */
  record: ClusterRecord | undefined;
  /** Set if the platform's nodes can boot only with Ignition. It is a sentence that says so, for a condition. */
  ignitionRequirement: string | undefined;
  /** Set if the platform knows the network of the cluster's other nodes. Otherwise the settings must name one. */
  nodeNetwork: NodeNetwork | undefined;
  aws: AwsFacts | undefined;
}

/** Enough to find a cluster's machines, together with its settings. */
export type CloudLocation = Pick<HostedCluster, 'infraID' | 'region'>;

export interface Subnet {
  id: string;
  zone: string;
}
