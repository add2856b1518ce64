import * as z from 'zod';
import { withRules } from '../../src/kube/objects/crd.ts';
import { celList, flag, Int32, matching, QUANTITY } from './fields.ts';

const SIGNALS = [
  'memory.available',
  'pid.available',
  'nodefs.available',
  'nodefs.inodesFree',
  'imagefs.available',
  'imagefs.inodesFree',
];

function onlyKeys(keys: string[]): Record<string, string> {
  return { [`the keys must be among ${keys.join(', ')}`]: `self.all(key, key in ${celList(keys)})` };
}

function bySignal(value: z.ZodString): z.ZodType {
  return withRules(z.record(z.string(), value), onlyKeys(SIGNALS));
}

function everyKeyIn(field: string, other: string): Record<string, string> {
  return {
    [`each signal in ${field} must also be in ${other}`]: `!has(self.${field}) || self.${field}.all(signal, has(self.${other}) && signal in self.${other})`,
  };
}

const Thresholds = bySignal(matching(QUANTITY, '\\d\\d?(?:\\.\\d\\d?)?%', '100(?:\\.00?)?%', ''));
const Reserved = withRules(z.record(z.string(), matching(QUANTITY)), {
  ...onlyKeys(['cpu', 'memory', 'ephemeral-storage', 'pid']),
  'a reservation must not be negative': "!self.exists(key, self[key].startsWith('-'))",
});
const Percent = Int32.min(0).max(100);

const settings = z.object({
  clusterDNS: z.array(z.string()).describe('The DNS servers that pods use.'),
  maxPods: Int32.min(0).describe('The most pods on one node.'),
  podsPerCore: Int32.min(0).describe('The most pods for each core, if that is lower than maxPods.'),
  systemReserved: Reserved.describe('Kept back for the operating system.'),
  kubeReserved: Reserved.describe("Kept back for Kubernetes' own daemons."),
  evictionHard: Thresholds.describe('Below these, pods are evicted at once.'),
  evictionSoft: Thresholds.describe('Below these, pods are evicted after a grace period.'),
  evictionSoftGracePeriod: bySignal(z.string()).describe('The grace period of each soft threshold.'),
  evictionMaxPodGracePeriod: Int32.describe('The most seconds that a pod gets to stop in a soft eviction.'),
  imageGCHighThresholdPercent: Percent.describe('The disk use at which unused images start to be removed.'),
  imageGCLowThresholdPercent: Percent.describe('The disk use at which that stops.'),
  cpuCFSQuota: flag('Whether CPU limits are enforced.'),
});

export const Kubelet = withRules(settings.partial(), {
  'imageGCLowThresholdPercent must be below imageGCHighThresholdPercent':
    '!has(self.imageGCLowThresholdPercent) || !has(self.imageGCHighThresholdPercent) || self.imageGCLowThresholdPercent < self.imageGCHighThresholdPercent',
  ...everyKeyIn('evictionSoft', 'evictionSoftGracePeriod'),
  ...everyKeyIn('evictionSoftGracePeriod', 'evictionSoft'),
}).describe('Settings of the kubelet.');
