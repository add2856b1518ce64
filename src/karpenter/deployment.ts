// Karpenter's objects on the management cluster.
import { ANNOTATIONS, KARPENTER, MANAGED } from '../api/names.ts';
import type { Settings } from '../api/settings.ts';
import { ConditionError } from '../contracts/condition-error.ts';
import type { PodConventions } from '../contracts/platform.ts';
import type { PodInputs, Sidecar } from '../contracts/provider.ts';
import { CONFINED, literal, spreadOver } from '../kube/objects/pod.ts';
import { Deployments, manifest, ServiceAccounts, type Manifest } from '../kube/objects/resources.ts';
import { digest } from '../util/digest.ts';
import { environment, HEALTH_PORT, METRICS_PORT } from './environment.ts';
import { wantedSidecarImage } from './images.ts';
import { FILES, POD_PATHS } from './pod-files.ts';

const ACCOUNT_FOLDER = '/var/run/secrets/kubernetes.io/serviceaccount';
export const POD_LABELS = { app: KARPENTER };

const DEFAULT_REQUESTS = { cpu: '50m', memory: '256Mi' };
const SIDECAR_RESOURCES = { requests: { cpu: '5m', memory: '70Mi' }, limits: { memory: '256Mi' } };
/** Without this, V8 grows its young generation by tens of MiB in a burst of requests. */
export const SIDECAR_ENV = { NODE_OPTIONS: '--max-semi-space-size=1' };
const HOST_SPREAD = spreadOver('kubernetes.io/hostname', POD_LABELS);

export interface Workload extends PodInputs {
  namespace: string;
  replicas: number;
  image: string;
  /** This is left out if the cluster's record names no sidecar image. */
  sidecarImage?: string | undefined;
  settings: Settings['karpenter'];
  conventions: PodConventions;
}

export function podAccount(namespace: string): Manifest {
  return manifest(ServiceAccounts, { namespace, name: KARPENTER }, { automountServiceAccountToken: false });
}

export function deployment(workload: Workload): Manifest {
  const { namespace, conventions, replicas, sidecar } = workload;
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
        replicas,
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
    env: Object.entries(environment(workload, workload.settings)).map(([name, value]) => ({
      name,
      value: literal(value),
    })),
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
      { name: 'credentials', mountPath: POD_PATHS.folder, readOnly: true },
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

/** Mounts some keys of the Secret. They are optional, since a Karpenter that only removes nodes may lack some. */
function partOfSecret(name: string, keys: Record<string, string>): object {
  const items = Object.entries(keys).map(([path, key]) => ({ key, path }));
  return { name, secret: { secretName: KARPENTER, defaultMode: 0o640, items, optional: true } };
}
