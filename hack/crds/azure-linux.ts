// What an AKSNodeClass says about the kubelet, the kernel and DNS on a node.
import * as z from 'zod';
import { withRules } from '../../src/kube/objects/crd.ts';
import { flag, Int32, Int64, matching, text } from './fields.ts';

const Size = matching('\\d+[KMGTPE]i?');
const Percent = Int32.min(0).max(100);

function ordered(low: string, relation: '<' | '<=', high: string): Record<string, string> {
  const words = relation === '<' ? 'be below' : 'not exceed';
  return {
    [`${low} must ${words} ${high}`]: `!has(self.${low}) || !has(self.${high}) || self.${low} ${relation} self.${high}`,
  };
}

const kubelet = z.object({
  cpuManagerPolicy: z
    .enum(['none', 'static'])
    .describe('Whether pods can get cores of their own.')
    .default('none'),
  cpuCFSQuota: flag('Whether CPU limits are enforced.').default(true),
  cpuCFSQuotaPeriod: text('Over what time they are.').default('100ms'),
  topologyManagerPolicy: z
    .enum(['none', 'best-effort', 'restricted', 'single-numa-node'])
    .describe("How strictly a pod's resources come from one NUMA node.")
    .default('none'),
  imageGCHighThresholdPercent: Percent.describe('The disk use at which unused images start to be removed.'),
  imageGCLowThresholdPercent: Percent.describe('The disk use at which that stops.'),
  allowedUnsafeSysctls: z.array(z.string()).describe('Sysctls, or prefixes with *, that pods may set.'),
  containerLogMaxSize: Size.describe("The size at which a container's log is rotated.").default('50Mi'),
  containerLogMaxFiles: Int32.min(2).describe('How many log files a container keeps.').default(5),
  podPidsLimit: Int64.describe('The most processes in one pod.'),
  failSwapOn: flag('Whether the kubelet refuses to run beside swap.'),
});

export const Kubelet = withRules(
  kubelet.partial(),
  ordered('imageGCLowThresholdPercent', '<', 'imageGCHighThresholdPercent'),
).describe('Settings of the kubelet.');

const SOCKET_BUFFER: [number, number] = [212_992, 134_217_728];
const SYSCTL_RANGES: Record<string, [number, number]> = {
  fsAioMaxNr: [65_536, 6_553_500],
  fsFileMax: [8192, 12_000_500],
  fsInotifyMaxUserWatches: [781_250, 2_097_152],
  fsNrOpen: [8192, 20_000_500],
  kernelThreadsMax: [20, 513_785],
  netCoreNetdevMaxBacklog: [1000, 3_240_000],
  netCoreOptmemMax: [20_480, 4_194_304],
  netCoreRmemDefault: SOCKET_BUFFER,
  netCoreRmemMax: SOCKET_BUFFER,
  netCoreSomaxconn: [4096, 3_240_000],
  netCoreWmemDefault: SOCKET_BUFFER,
  netCoreWmemMax: SOCKET_BUFFER,
  netIPv4NeighDefaultGcThresh1: [128, 80_000],
  netIPv4NeighDefaultGcThresh2: [512, 90_000],
  netIPv4NeighDefaultGcThresh3: [1024, 100_000],
  netIPv4TCPFinTimeout: [5, 120],
  netIPv4TCPKeepaliveIntvl: [10, 90],
  netIPv4TCPKeepaliveProbes: [1, 15],
  netIPv4TCPKeepaliveTime: [30, 432_000],
  netIPv4TCPMaxSynBacklog: [128, 3_240_000],
  netIPv4TCPMaxTwBuckets: [8000, 1_440_000],
  netNetfilterNfConntrackBuckets: [65_536, 524_288],
  netNetfilterNfConntrackMax: [131_072, 2_097_152],
  vmMaxMapCount: [65_530, 262_144],
  vmSwappiness: [0, 100],
  vmVfsCachePressure: [0, 100],
};

const PORTS = 'netIPv4IPLocalPortRange';
const [FIRST_PORT, LAST_PORT] = [0, 1].map((index) => `int(self.${PORTS}.split(' ')[${index}])`);
const ofPorts = (rule: string): string => `!has(self.${PORTS}) || (${rule})`;

const sysctls = z.object({
  ...Object.fromEntries(
    Object.entries(SYSCTL_RANGES).map(([name, [least, most]]) => [
      name,
      Int32.min(least).max(most).describe('The kernel parameter of that name.'),
    ]),
  ),
  netIPv4TCPTwReuse: flag('Whether sockets in TIME-WAIT are reused.'),
  [PORTS]: matching('\\d+ \\d+').describe('The first and the last port for outgoing connections.'),
});

export const LinuxConfig = z
  .object({
    swapFileSize: Size.describe('The size of a swap file.'),
    sysctls: withRules(sysctls.partial(), {
      ...ordered('netCoreRmemDefault', '<=', 'netCoreRmemMax'),
      ...ordered('netCoreWmemDefault', '<=', 'netCoreWmemMax'),
      ...ordered('netIPv4NeighDefaultGcThresh1', '<=', 'netIPv4NeighDefaultGcThresh2'),
      ...ordered('netIPv4NeighDefaultGcThresh2', '<=', 'netIPv4NeighDefaultGcThresh3'),
      'the first port must be from 1024 to 60999': ofPorts(`1024 <= ${FIRST_PORT} && ${FIRST_PORT} < 61000`),
      'the last port must be from 32768 to 65535': ofPorts(`32768 <= ${LAST_PORT} && ${LAST_PORT} < 65536`),
      'the last port must not be below the first': ofPorts(`${LAST_PORT} >= ${FIRST_PORT}`),
    }).describe('Kernel parameters.'),
    transparentHugePageEnabled: z.enum(['always', 'madvise', 'never']).describe('When huge pages are used.'),
    transparentHugePageDefrag: z
      .enum(['always', 'defer', 'defer+madvise', 'madvise', 'never'])
      .describe('When memory is compacted to get one.'),
  })
  .partial()
  .describe('Settings of the operating system.');

const ZONE_LABEL = '[A-Za-z0-9](?:[\\w-]{0,61}[A-Za-z0-9])?';
const Duration = matching('(?:\\d+[hms])+');

const Zone = withRules(
  z.object({
    zone: matching('\\.', `(?:${ZONE_LABEL}\\.)*${ZONE_LABEL}\\.?`).min(1).max(254).describe('A DNS zone.'),
    queryLogging: z.enum(['Error', 'Log']).describe('Which queries are logged.'),
    protocol: z.enum(['PreferUDP', 'ForceTCP']).describe('How queries are forwarded.'),
    forwardDestination: z.enum(['ClusterCoreDNS', 'VnetDNS']).describe('Where to.'),
    forwardPolicy: z.enum(['Sequential', 'RoundRobin', 'Random']).describe('How a server is picked there.'),
    maxConcurrent: Int32.min(0).describe('The most queries in flight.'),
    cacheDuration: Duration.describe('How long an answer is kept.'),
    serveStale: z.enum(['Verify', 'Immediate', 'Disable']).describe('Whether expired answers are given.'),
    serveStaleDuration: Duration.describe('For how long.'),
  }),
  {
    "the cluster's own names must go to ClusterCoreDNS":
      "self.forwardDestination != 'VnetDNS' || !self.zone.endsWith('cluster.local')",
    'ForceTCP does not work with serveStale: Verify':
      "self.protocol != 'ForceTCP' || self.serveStale != 'Verify'",
  },
);

function zones(description: string, moreRules: Record<string, string> = {}): z.ZodType {
  const list = z
    .array(Zone)
    .max(100)
    .meta({ 'x-kubernetes-list-type': 'map', 'x-kubernetes-list-map-keys': ['zone'] });
  return withRules(list, {
    'the zones . and cluster.local must be listed':
      "self.exists(entry, entry.zone == '.') && self.exists(entry, entry.zone == 'cluster.local')",
    ...moreRules,
  }).describe(description);
}

export const LocalDns = z
  .object({
    mode: z.enum(['Preferred', 'Required', 'Disabled']).describe('Whether the node runs the cache.'),
    kubeDNSOverrides: zones('For pods that use the DNS of the cluster.'),
    vnetDNSOverrides: zones('For the node, and pods that use its DNS.', {
      "only the cluster's own names can go to ClusterCoreDNS":
        "self.all(entry, entry.forwardDestination != 'ClusterCoreDNS' || entry.zone.endsWith('cluster.local'))",
    }),
  })
  .describe('A DNS cache on each node.');
