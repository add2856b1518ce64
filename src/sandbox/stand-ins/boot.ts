// What goes into a stand-in machine's first boot, and what comes out of it.
import * as z from 'zod';
import type { InlineKubeconfig } from '../../kube/kubeconfig/inline.ts';
import { Millicores, Taints } from './pods.ts';

/** All that a machine knows when it boots, whichever cloud launched it. */
export interface MachineIdentity {
  nodeName: string;
  providerID: string;
  userData: string;
  cpus: number;
  addresses: { type: string; address: string }[];
  labels: Record<string, string>;
}

export const KubeletConfig = z.looseObject({ registerWithTaints: Taints, maxPods: z.number() });
export type KubeletConfig = z.infer<typeof KubeletConfig>;

const Reserve = z.object({ cpu: Millicores.optional() }).optional();
/** The CPU that a kubelet's configuration, or a node class's `spec.kubelet`, keeps from pods. */
export const ReservedCpu = z.object({ systemReserved: Reserve, kubeReserved: Reserve });

/** What userdata leaves for the kubelet. */
export interface KubeletSetup {
  access: InlineKubeconfig;
  config: KubeletConfig;
  /** Where the userdata says it, and not the cloud. */
  node?: Pick<MachineIdentity, 'nodeName' | 'providerID' | 'labels'>;
}
