import { OPERATOR } from '../api/names.ts';
import { CONFINED, literal, spreadOver } from '../kube/objects/pod.ts';
import { Deployments, manifest, resource, type Manifest } from '../kube/objects/resources.ts';

const DisruptionBudgets = resource('policy/v1', 'PodDisruptionBudget');

/** Not the managed-by label: that marks what the operator may change. */
export const OPERATOR_LABELS = { 'app.kubernetes.io/name': OPERATOR };
export const METRICS_PORT_NAME = 'metrics';
export const DEFAULT_PORT = 8080;
export const REPLICAS = 2;
/** No limit: memory grows with the fleet, and no node joins while the operator is down. */
export const OPERATOR_RESOURCES = { requests: { cpu: '100m', memory: '256Mi' } };

export interface DeploymentOptions {
  namespace: string;
  image: string;
  port: number;
  /** Flags of `run`, other than --namespace and --listen. */
  args: string[];
  /** Without leader election, two pods must never run at once. */
  leaderElect: boolean;
}

/** What only the Helm chart has values for. */
interface Tuning {
  replicas?: unknown;
  resources?: unknown;
  env?: unknown[];
  pod?: object;
}

export function operatorDeployment(options: DeploymentOptions, tuning: Tuning = {}): Manifest {
  const selector = { matchLabels: OPERATOR_LABELS };
  const pod = {
    serviceAccountName: OPERATOR,
    // A Service named autoprovision-* would otherwise set variables that look like our flags.
    enableServiceLinks: false,
    // No user ID: the image has one, and OpenShift assigns its own.
    securityContext: { runAsNonRoot: true, seccompProfile: { type: 'RuntimeDefault' } },
    topologySpreadConstraints: ['kubernetes.io/hostname', 'topology.kubernetes.io/zone'].map((key) =>
      spreadOver(key, OPERATOR_LABELS),
    ),
    containers: [container(options, tuning)],
    ...tuning.pod,
  };
  const rolling = { type: 'RollingUpdate', rollingUpdate: { maxUnavailable: 0, maxSurge: 1 } };
  const spec = {
    replicas: tuning.replicas ?? (options.leaderElect ? REPLICAS : 1),
    strategy: options.leaderElect ? rolling : { type: 'Recreate' },
    selector,
    template: { metadata: { labels: OPERATOR_LABELS }, spec: pod },
  };
  const metadata = { namespace: options.namespace, name: OPERATOR, labels: OPERATOR_LABELS };
  return manifest(Deployments, metadata, { spec });
}

export function disruptionBudget(namespace: string): Manifest {
  const spec = {
    maxUnavailable: 1,
    unhealthyPodEvictionPolicy: 'AlwaysAllow',
    selector: { matchLabels: OPERATOR_LABELS },
  };
  return manifest(DisruptionBudgets, { namespace, name: OPERATOR }, { spec });
}

function container({ namespace, image, port, args }: DeploymentOptions, tuning: Tuning): object {
  const probe = (path: string): object => ({ httpGet: { path, port: METRICS_PORT_NAME }, timeoutSeconds: 5 });
  const unleashToken = { name: `${OPERATOR}-unleash`, key: 'token', optional: true };
  return {
    name: 'operator',
    image,
    args: ['run', `--namespace=${namespace}`, `--listen=:${port}`, ...args.map(literal)],
    env: [
      // Azure's bootstrap server runs from the same image.
      { name: 'AUTOPROVISION_IMAGE', value: image },
      { name: 'UNLEASH_API_TOKEN', valueFrom: { secretKeyRef: unleashToken } },
      ...(tuning.env ?? []),
    ],
    ports: [{ name: METRICS_PORT_NAME, containerPort: port }],
    livenessProbe: { ...probe('/healthz'), failureThreshold: 6 },
    readinessProbe: { ...probe('/readyz'), periodSeconds: 5 },
    resources: tuning.resources ?? OPERATOR_RESOURCES,
    securityContext: CONFINED,
    terminationMessagePolicy: 'FallbackToLogsOnError',
  };
}
