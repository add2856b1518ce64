// Karpenter's objects on the management cluster.
import { stringify } from 'yaml';
import { ANNOTATIONS, GUEST_ACCOUNT, KARPENTER, MANAGED } from '../api/names.ts';
import type { Settings } from '../api/settings.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import { ConditionError } from '../contracts/condition-error.ts';
import type { GuestAccess, PodConventions } from '../contracts/platform.ts';
import type { PodInputs, PodPaths, Provider, Sidecar } from '../contracts/provider.ts';
import { CONFINED, literal, spreadOver } from '../kube/objects/pod.ts';
import { Deployments, manifest, ServiceAccounts, type Manifest } from '../kube/objects/resources.ts';
import { digest } from '../util/digest.ts';
import { base64 } from '../util/schemas.ts';

export const FILES = {
  kubeconfig: 'kubeconfig',
  guestToken: 'guest-token',
  cloudToken: 'cloud-token',
  trustedCA: 'ca-bundle.crt',
  noAccountToken: 'no-account-token',
};
const FOLDER = '/etc/karpenter';
export const POD_PATHS: PodPaths = {
  folder: FOLDER,
  cloudToken: `${FOLDER}/${FILES.cloudToken}`,
  sidecarFolder: '/etc/sidecar',
};
const ACCOUNT_FOLDER = '/var/run/secrets/kubernetes.io/serviceaccount';
export const POD_LABELS = { app: KARPENTER };

const METRICS_PORT = 8080;
const HEALTH_PORT = 8081;
const DEFAULT_REQUESTS = { cpu: '50m', memory: '256Mi' };
const SIDECAR_RESOURCES = { requests: { cpu: '5m', memory: '70Mi' }, limits: { memory: '256Mi' } };
/** Left alone, V8 grows its young generation by tens of MiB in a burst of requests. */
export const SIDECAR_ENV = { NODE_OPTIONS: '--max-semi-space-size=1' };
const HOST_SPREAD = spreadOver('kubernetes.io/hostname', POD_LABELS);

/** Ours for every provider. The Lease has a name of its own, so that another Karpenter's shows it up. */
export const COMMON_ENV = {
  KUBECONFIG: `${FOLDER}/${FILES.kubeconfig}`,
  LEADER_ELECTION_NAMESPACE: GUEST_ACCOUNT.namespace,
  LEADER_ELECTION_NAME: KARPENTER,
  DISABLE_LEADER_ELECTION: 'false',
  METRICS_PORT: String(METRICS_PORT),
  HEALTH_PROBE_PORT: String(HEALTH_PORT),
};

export interface Workload extends PodInputs {
  namespace: string;
  image: string;
  /** Left out where the cluster's record names none. */
  sidecarImage?: string | undefined;
  settings: Settings['karpenter'];
  conventions: PodConventions;
}

export function wantedImage(provider: Provider, { karpenter }: Settings): string {
  const image = karpenter?.image ?? provider.defaultImage;
  if (image) return image;
  throw new ConditionError(
    'SettingMissing',
    `no policy sets karpenter.image, and the ${provider.name} provider has no default`,
  );
}

/** Every image of the pod, since a change of any of them waits for an upgrade slot. */
export function wantedImages(
  provider: Provider,
  cluster: HostedCluster,
  settings: Settings,
): Pick<Workload, 'image' | 'sidecarImage'> {
  const { sidecar } = provider.pod(cluster, settings, POD_PATHS);
  const sidecarImage = sidecar && wantedSidecarImage(settings.karpenter);
  return { image: wantedImage(provider, settings), ...(sidecarImage && { sidecarImage }) };
}

/** The installation tells the operator which image it runs from. */
function wantedSidecarImage(settings: Settings['karpenter']): string | undefined {
  return settings?.sidecarImage ?? process.env.AUTOPROVISION_IMAGE;
}

export function podAccount(namespace: string): Manifest {
  return manifest(ServiceAccounts, { namespace, name: KARPENTER }, { automountServiceAccountToken: false });
}

/** Names its token by path, so that Karpenter reads each renewal without a restart. */
export function podKubeconfig({ server, ca }: GuestAccess['fromPod']): string {
  return stringify({
    apiVersion: 'v1',
    kind: 'Config',
    'current-context': 'guest',
    contexts: [{ name: 'guest', context: { cluster: 'guest', user: 'karpenter' } }],
    clusters: [
      {
        name: 'guest',
        cluster: { server, 'certificate-authority-data': base64(ca) },
      },
    ],
    users: [{ name: 'karpenter', user: { tokenFile: `${FOLDER}/${FILES.guestToken}` } }],
  });
}

export function deployment(workload: Workload): Manifest {
  const { namespace, conventions, settings, defaults, sidecar } = workload;
  const template = {
    metadata: {
      labels: { ...conventions.labels, ...MANAGED, ...POD_LABELS },
      annotations: {
        ...conventions.annotations,
        [ANNOTATIONS.files]: digest(workload.files),
        'cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes': 'tmp',
      },
    },
    spec: {
      ...conventions.spec,
      serviceAccountName: KARPENTER,
      automountServiceAccountToken: false,
      securityContext: {
        runAsNonRoot: true,
        runAsUser: conventions.runAsUser,
        // The Secret's files are readable by their group alone.
        fsGroup: conventions.runAsUser,
        seccompProfile: { type: 'RuntimeDefault' },
      },
      ...(workload.spreadOverHosts && { topologySpreadConstraints: [HOST_SPREAD] }),
      containers: [container(workload), ...(sidecar ? [sidecarContainer(sidecar, workload)] : [])],
      volumes: [
        { name: 'credentials', secret: { secretName: KARPENTER, defaultMode: 0o640 } },
        { name: 'tmp', emptyDir: {} },
        ...(workload.needsAccountToken ? [partOfSecret('account', { token: FILES.noAccountToken })] : []),
        ...(sidecar
          ? [partOfSecret('sidecar', Object.fromEntries(sidecar.files.map((name) => [name, name])))]
          : []),
      ],
    },
  };
  return manifest(
    Deployments,
    { namespace, name: KARPENTER },
    {
      spec: {
        replicas: settings?.replicas ?? defaults?.replicas ?? 1,
        revisionHistoryLimit: 2,
        selector: { matchLabels: POD_LABELS },
        // A version that does not start leaves the old one running.
        strategy: { type: 'RollingUpdate', rollingUpdate: { maxUnavailable: 0, maxSurge: 1 } },
        template,
      },
    },
  );
}

function container(workload: Workload): object {
  const { requests, limits } = workload.settings?.resources ?? {};
  // Kubernetes takes a missing request from the limit, which may be below our default.
  const defaults = Object.entries(DEFAULT_REQUESTS).filter(([name]) => limits?.[name] === undefined);
  const probe = (path: string): object => ({ httpGet: { path, port: 'health' }, timeoutSeconds: 10 });
  return {
    name: 'karpenter',
    image: workload.image,
    env: Object.entries(environment(workload)).map(([name, value]) => ({ name, value: literal(value) })),
    ports: [
      { name: 'metrics', containerPort: METRICS_PORT },
      { name: 'health', containerPort: HEALTH_PORT },
    ],
    startupProbe: { ...probe('/healthz'), periodSeconds: 5, failureThreshold: 60 },
    livenessProbe: probe('/healthz'),
    readinessProbe: probe('/readyz'),
    resources: { requests: { ...Object.fromEntries(defaults), ...requests }, limits },
    securityContext: CONFINED,
    volumeMounts: [
      { name: 'credentials', mountPath: FOLDER, readOnly: true },
      { name: 'tmp', mountPath: '/tmp' },
      ...(workload.needsAccountToken ? [{ name: 'account', mountPath: ACCOUNT_FOLDER, readOnly: true }] : []),
    ],
  };
}

/** It has no probe, since a kubelet cannot reach a pod's loopback. */
function sidecarContainer({ name, args }: Sidecar, { sidecarImage, settings }: Workload): object {
  const image = sidecarImage ?? wantedSidecarImage(settings);
  if (!image) throw new ConditionError('SettingMissing', 'no policy sets karpenter.sidecarImage');
  return {
    name,
    image,
    args,
    env: Object.entries(SIDECAR_ENV).map(([variable, value]) => ({ name: variable, value })),
    resources: SIDECAR_RESOURCES,
    securityContext: CONFINED,
    volumeMounts: [{ name: 'sidecar', mountPath: POD_PATHS.sidecarFolder, readOnly: true }],
  };
}

/** Keys of the Secret, by file name. Optional, since a Karpenter that only removes nodes may lack some. */
function partOfSecret(name: string, keys: Record<string, string>): object {
  const items = Object.entries(keys).map(([path, key]) => ({ key, path }));
  return { name, secret: { secretName: KARPENTER, defaultMode: 0o640, items, optional: true } };
}

function environment({ settings = {}, defaults, env, files }: Workload): Record<string, string> {
  const gates = Object.entries({ ...defaults?.featureGates, ...settings.featureGates }).map(
    ([name, value]) => `${name}=${value}`,
  );
  return {
    LOG_LEVEL: settings.logLevel ?? 'info',
    ...(gates.length > 0 && { FEATURE_GATES: gates.sort().join(',') }),
    // Go reads this file besides the image's own folder of certificates.
    ...(FILES.trustedCA in files && { SSL_CERT_FILE: `${FOLDER}/${FILES.trustedCA}` }),
    ...proxyEnvironment(process.env),
    ...Object.fromEntries((settings.env ?? []).map(({ name, value }) => [name, value])),
    ...env,
    ...COMMON_ENV,
  };
}

/** Karpenter leaves the management cluster the way the operator does, but reaches its guest directly. */
function proxyEnvironment({ HTTP_PROXY, HTTPS_PROXY, NO_PROXY }: NodeJS.ProcessEnv): Record<string, string> {
  if (!HTTP_PROXY && !HTTPS_PROXY) return {};
  return {
    ...(HTTP_PROXY && { HTTP_PROXY }),
    ...(HTTPS_PROXY && { HTTPS_PROXY }),
    NO_PROXY: [NO_PROXY, 'kube-apiserver'].filter(Boolean).join(','),
  };
}
