/** An AWS resource by its id, or by EC2's filters. */
export interface AwsReference {
  id?: string | undefined;
  filters?: { name: string; values: string[] }[] | undefined;
}

export interface AwsMachines {
  instanceType: string;
  instanceProfile?: string | undefined;
  subnet?: AwsReference | undefined;
  /** Beside the cluster's default group. */
  securityGroups: AwsReference[];
  rootVolume?:
    | {
        size: number;
        type: string;
        iops?: number | undefined;
        encrypted?: boolean | undefined;
        encryptionKey?: string | undefined;
      }
    | undefined;
  tags: Record<string, string>;
  isSpot: boolean;
  capacityReservationID?: string | undefined;
}

/** One of the platform's own pools of machines, as `autoprovision convert` needs it. */
export interface PlatformPool {
  name: string;
  architecture: string;
  labels: Record<string, string>;
  taints: { key: string; value?: string | undefined; effect: string }[];
  /** The names of its machine configs. */
  config: string[];
  /** The most machines that it scales to, if it autoscales. */
  maxNodes: number | undefined;
  drainTimeout: string | undefined;
  aws: AwsMachines | undefined;
  /** A sentence for each thing that Karpenter has no counterpart of. */
  omitted: string[];
}
