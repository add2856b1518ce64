// The body of a node bootstrapping request, API version 2024-10-01.
import * as z from 'zod';

/** A request that cannot be served. The message names the cause, and goes to Karpenter and the log. */
export class Refusal extends Error {
  override name = 'Refusal';
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

const Text = z.string();
const Flag = z.boolean();
const Count = z.int32();
const Texts = z.array(Text);

/** The object is strict, so that a setting which a later Karpenter adds is refused and not silently dropped. */
function optionalFields<Shape extends z.ZodRawShape>(
  shape: Shape,
): z.ZodObject<{ [Field in keyof Shape]: z.ZodOptional<Shape[Field]> }, z.core.$strict> {
  return z.strictObject(shape).partial();
}

/** The kernel's name for each sysctl that is a number. */
export const NUMERIC_SYSCTLS = {
  fsAioMaxNr: 'fs.aio-max-nr',
  fsFileMax: 'fs.file-max',
  fsInotifyMaxUserWatches: 'fs.inotify.max_user_watches',
  fsNrOpen: 'fs.nr_open',
  kernelThreadsMax: 'kernel.threads-max',
  netCoreNetdevMaxBacklog: 'net.core.netdev_max_backlog',
  netCoreOptmemMax: 'net.core.optmem_max',
  netCoreRmemDefault: 'net.core.rmem_default',
  netCoreRmemMax: 'net.core.rmem_max',
  netCoreSomaxconn: 'net.core.somaxconn',
  netCoreWmemDefault: 'net.core.wmem_default',
  netCoreWmemMax: 'net.core.wmem_max',
  netIpv4NeighDefaultGcThresh1: 'net.ipv4.neigh.default.gc_thresh1',
  netIpv4NeighDefaultGcThresh2: 'net.ipv4.neigh.default.gc_thresh2',
  netIpv4NeighDefaultGcThresh3: 'net.ipv4.neigh.default.gc_thresh3',
  netIpv4TcpFinTimeout: 'net.ipv4.tcp_fin_timeout',
  netIpv4TcpkeepaliveIntvl: 'net.ipv4.tcp_keepalive_intvl',
  netIpv4TcpKeepaliveProbes: 'net.ipv4.tcp_keepalive_probes',
  netIpv4TcpKeepaliveTime: 'net.ipv4.tcp_keepalive_time',
  netIpv4TcpMaxSynBacklog: 'net.ipv4.tcp_max_syn_backlog',
  netIpv4TcpMaxTwBuckets: 'net.ipv4.tcp_max_tw_buckets',
  netNetfilterNfConntrackBuckets: 'net.netfilter.nf_conntrack_buckets',
  netNetfilterNfConntrackMax: 'net.netfilter.nf_conntrack_max',
  vmMaxMapCount: 'vm.max_map_count',
  vmSwappiness: 'vm.swappiness',
  vmVfsCachePressure: 'vm.vfs_cache_pressure',
};
export type NumericSysctl = keyof typeof NUMERIC_SYSCTLS;

const numericSysctls = Object.fromEntries(Object.keys(NUMERIC_SYSCTLS).map((name) => [name, Count]));

const LinuxConfig = optionalFields({
  sysctls: optionalFields({
    ...(numericSysctls as Record<NumericSysctl, typeof Count>),
    netIpv4TcpTwReuse: Flag,
    netIpv4IpLocalPortRange: Text,
  }),
  transparentHugePageEnabled: Text,
  transparentHugePageDefrag: Text,
  swapFileSizeMB: Count,
  ulimits: optionalFields({ noFile: Text, maxLockedMemory: Text }),
});
export type LinuxConfig = z.infer<typeof LinuxConfig>;

const KubeletConfig = optionalFields({
  cpuManagerPolicy: Text,
  cpuCfsQuota: Flag,
  cpuCfsQuotaPeriod: Text,
  imageGcHighThreshold: Count,
  imageGcLowThreshold: Count,
  topologyManagerPolicy: Text,
  allowedUnsafeSysctls: Texts,
  failSwapOn: Flag,
  containerLogMaxSizeMB: Count,
  containerLogMaxFiles: Count,
  podMaxPids: Count,
  cpuReserved: Count,
  memoryReserved: Count,
  seccompDefault: Text,
});

const DnsOverrides = z.record(
  Text,
  optionalFields({
    queryLogging: z.enum(['Error', 'Log']),
    protocol: z.enum(['PreferUDP', 'ForceTCP']),
    forwardDestination: z.enum(['ClusterCoreDNS', 'VnetDNS']),
    forwardPolicy: z.enum(['Sequential', 'RoundRobin', 'Random']),
    maxConcurrent: Count,
    cacheDurationInSeconds: Count,
    serveStaleDurationInSeconds: Count,
    serveStale: z.enum(['Verify', 'Immediate', 'Disable']),
  }),
);

const ProvisionProfile = optionalFields({
  customNodeLabels: z.record(Text, Text),
  nodeTaints: Texts,
  nodeInitializationTaints: Texts,
  customKubeletConfig: KubeletConfig,
  customLinuxOSConfig: LinuxConfig,
  enableFIPS: Flag,
  kubeletDiskType: Count,
  gpuInstanceProfile: Count,
  workloadRuntime: Count,
  messageOfTheDay: Text,
  agentPoolWindowsProfile: optionalFields({
    disableOutboundNat: Flag,
    containerdPackage: Text,
    enableNextGenNetworking: Flag,
  }),
  securityProfile: optionalFields({ sshAccess: Count, enableVTPM: Flag, enableSecureBoot: Flag }),
  gpuProfile: optionalFields({ installGPUDriver: Flag, driverType: Count }),
  artifactStreamingProfile: optionalFields({ enabled: Flag }),
  localDNSProfile: optionalFields({
    mode: z.enum(['Preferred', 'Required', 'Disabled']),
    vnetDNSOverrides: DnsOverrides,
    kubeDNSOverrides: DnsOverrides,
  }),
}).extend({
  name: Text,
  vmSize: Text,
  architecture: Text,
  osType: Count,
  osSku: Count,
  mode: Count,
  distro: Text,
  orchestratorVersion: Text,
  storageProfile: Text,
  vnetSubnetID: Text,
  vnetCidrs: Texts,
  maxPods: Count,
});
export type ProvisionProfile = z.infer<typeof ProvisionProfile>;

export const ProvisionValues = z.strictObject({
  provisionProfile: ProvisionProfile,
  provisionHelperValues: z.strictObject({ skuCPU: z.number(), skuMemory: z.number() }),
});

/** Go writes a list that is unset as null, which the API treats as absent. */
export function nullAsAbsent(_key: string, value: unknown): unknown {
  return value ?? undefined;
}
