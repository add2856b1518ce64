import { GUEST_ACCOUNT, KARPENTER } from '../api/names.ts';
import type { Settings } from '../api/settings.ts';
import type { PodInputs } from '../contracts/provider.ts';
import { FILES, POD_PATHS } from './pod-files.ts';

export const METRICS_PORT = 8080;
export const HEALTH_PORT = 8081;

/** Every provider gets these. Our Lease has its own name, so a Lease with upstream's name reveals another Karpenter. */
export const COMMON_ENV = {
  KUBECONFIG: `${POD_PATHS.folder}/${FILES.kubeconfig}`,
  LEADER_ELECTION_NAMESPACE: GUEST_ACCOUNT.namespace,
  LEADER_ELECTION_NAME: KARPENTER,
  DISABLE_LEADER_ELECTION: 'false',
  METRICS_PORT: String(METRICS_PORT),
  HEALTH_PROBE_PORT: String(HEALTH_PORT),
};

export function environment(
  { defaults, env, files }: PodInputs,
  settings: Settings['karpenter'] = {},
): Record<string, string> {
  const gates = Object.entries({ ...defaults?.featureGates, ...settings.featureGates }).map(
    ([name, value]) => `${name}=${value}`,
  );
  return {
    LOG_LEVEL: settings.logLevel ?? 'info',
    ...(gates.length > 0 && { FEATURE_GATES: gates.sort().join(',') }),
    // Go reads this file besides the image's own folder of certificates.
    ...(FILES.trustedCA in files && { SSL_CERT_FILE: `${POD_PATHS.folder}/${FILES.trustedCA}` }),
    ...proxyEnvironment(process.env),
    ...Object.fromEntries((settings.env ?? []).map(({ name, value }) => [name, value])),
    ...env,
    ...COMMON_ENV,
  };
}

/** Karpenter uses the same proxy as the operator, except to reach its guest's API server. */
function proxyEnvironment(own: NodeJS.ProcessEnv): Record<string, string> {
  // The operator's own calls follow the lower-case names too.
  const { HTTP_PROXY = own.http_proxy, HTTPS_PROXY = own.https_proxy, NO_PROXY = own.no_proxy } = own;
  if (!HTTP_PROXY && !HTTPS_PROXY) return {};
  return {
    ...(HTTP_PROXY && { HTTP_PROXY }),
    ...(HTTPS_PROXY && { HTTPS_PROXY }),
    NO_PROXY: [NO_PROXY, 'kube-apiserver'].filter(Boolean).join(','),
  };
}
