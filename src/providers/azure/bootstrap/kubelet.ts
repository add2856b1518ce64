// How the node of a request registers, and how its kubelet is set. Pure.
import parseDuration from 'parse-duration';
import type { Registration } from '../../../bootstrap/kubeadm.ts';
import type { ProvisionProfile } from './profile.ts';
import { unsupported, oneOf, within } from './supported.ts';

type Taint = NonNullable<Registration['taints']>[number];

const EFFECTS: Taint['effect'][] = ['NoSchedule', 'PreferNoSchedule', 'NoExecute'];
const KUBERNETES_DOMAIN = /^([^/]*\.)?(kubernetes|k8s)\.io\//;
/** A kubelet may set only these labels in Kubernetes's own domains. Given any other, it exits. */
const KUBELETS_OWN = [
  /^([^/]*\.)?(node|kubelet)\.kubernetes\.io\//,
  /^kubernetes\.io\/(hostname|arch|os)$/,
  /^beta\.kubernetes\.io\/(arch|os|instance-type)$/,
  /^(topology|failure-domain\.beta)\.kubernetes\.io\/(zone|region)$/,
];
const SYSCTL_PATTERN = /^([a-z0-9][-\w]*[./])*([a-z0-9][-\w]*\*?|\*)$/;
const USUAL_QUOTA_PERIOD_MS = 100;
/** The static CPU manager does not start without a reservation. */
const STATIC_RESERVATION = { cpu: '100m' };

export function registrationOf(profile: ProvisionProfile): Registration {
  const labels = Object.fromEntries(Object.entries(profile.customNodeLabels ?? {}).sort());
  const reserved = Object.keys(labels).find(
    (key) => KUBERNETES_DOMAIN.test(key) && !KUBELETS_OWN.some((pattern) => pattern.test(key)),
  );
  if (reserved) throw unsupported('customNodeLabels', `a kubelet may not set ${JSON.stringify(reserved)}`);
  // Karpenter copies no taint to these nodes, so they have to register with both lists.
  const lists = ['nodeTaints', 'nodeInitializationTaints'] as const;
  const taints = lists.flatMap((list) => (profile[list] ?? []).map((text) => readTaint(list, text)));
  // Patches apply in the order of their names, and this one has to follow the platform's.
  return { labels, taints, kubelet: { name: 'karpenter', config: kubeletConfig(profile) } };
}

function readTaint(list: string, text: string): Taint {
  const [, key, value, named] = /^([^=:]+)(?:=([^=:]*))?:(\w+)$/.exec(text) ?? [];
  const effect = EFFECTS.find((candidate) => candidate === named);
  if (key && effect) return { key, ...(value && { value }), effect };
  throw unsupported(list, `${JSON.stringify(text)} is neither key=value:Effect nor key:Effect`);
}

function kubeletConfig({
  maxPods,
  customKubeletConfig: asked = {},
}: ProvisionProfile): Record<string, unknown> {
  const at = (field: keyof typeof asked): string => `customKubeletConfig.${field}`;
  const high = within(at('imageGcHighThreshold'), asked.imageGcHighThreshold, 1, 100);
  const low = within(at('imageGcLowThreshold'), asked.imageGcLowThreshold, 0, (high ?? 100) - 1);
  const logSize = within(at('containerLogMaxSizeMB'), asked.containerLogMaxSizeMB, 1);
  const seccomp = oneOf(at('seccompDefault'), asked.seccompDefault, ['RuntimeDefault', 'Unconfined']);
  if (asked.allowedUnsafeSysctls?.some((name) => !SYSCTL_PATTERN.test(name))) {
    throw unsupported(at('allowedUnsafeSysctls'), 'each must be a sysctl, or a prefix with *');
  }
  return {
    maxPods,
    cpuManagerPolicy: oneOf(at('cpuManagerPolicy'), asked.cpuManagerPolicy, ['none', 'static']),
    kubeReserved: asked.cpuManagerPolicy === 'static' ? STATIC_RESERVATION : undefined,
    cpuCFSQuota: asked.cpuCfsQuota,
    ...quotaPeriod(at('cpuCfsQuotaPeriod'), asked.cpuCfsQuotaPeriod),
    ...imageThresholds(low, high),
    topologyManagerPolicy: oneOf(at('topologyManagerPolicy'), asked.topologyManagerPolicy, [
      'none',
      'best-effort',
      'restricted',
      'single-numa-node',
    ]),
    allowedUnsafeSysctls: asked.allowedUnsafeSysctls,
    failSwapOn: asked.failSwapOn,
    containerLogMaxSize: logSize && `${logSize}Mi`,
    containerLogMaxFiles: within(at('containerLogMaxFiles'), asked.containerLogMaxFiles, 2),
    podPidsLimit: within(at('podMaxPids'), asked.podMaxPids, -1),
    seccompDefault: seccomp && seccomp === 'RuntimeDefault',
  };
}

/** The kubelet exits unless low is below high. If only one is set, the other's default (80 or 85) may have to move. */
function imageThresholds(low: number | undefined, high: number | undefined): object {
  return {
    imageGCLowThresholdPercent: low ?? (high !== undefined && high <= 80 ? high - 1 : undefined),
    imageGCHighThresholdPercent: high ?? (low !== undefined && low >= 85 ? low + 1 : undefined),
  };
}

function quotaPeriod(field: string, period: string | undefined): object {
  if (period === undefined) return {};
  const ms = /^\d+(\.\d+)?m?s$/.test(period) ? (parseDuration(period) ?? 0) : 0;
  if (ms < 1 || ms > 1000) throw unsupported(field, 'it must be from 1ms to 1s');
  const gate = ms !== USUAL_QUOTA_PERIOD_MS && { featureGates: { CustomCPUCFSQuotaPeriod: true } };
  return { cpuCFSQuotaPeriod: period, ...gate };
}
