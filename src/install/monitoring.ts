// For the Prometheus Operator.
import { KARPENTER, OPERATOR } from '../api/names.ts';
import { POD_LABELS } from '../karpenter/deployment.ts';
import { manifest, resource, type Manifest } from '../kube/objects/resources.ts';
import { alertRules } from './alerts.ts';
import { METRICS_PORT_NAME, OPERATOR_LABELS } from './deployment.ts';

export const PodMonitors = resource('monitoring.coreos.com/v1', 'PodMonitor');
export const PrometheusRules = resource('monitoring.coreos.com/v1', 'PrometheusRule');

export function monitoring(namespace: string): Manifest[] {
  const named = (name: string): Manifest['metadata'] => ({ namespace, name, labels: OPERATOR_LABELS });
  const podMetricsEndpoints = [{ port: METRICS_PORT_NAME }];
  const operator = { selector: { matchLabels: OPERATOR_LABELS }, podMetricsEndpoints };
  const karpenters = {
    namespaceSelector: { any: true },
    selector: { matchLabels: POD_LABELS },
    podMetricsEndpoints,
  };
  return [
    manifest(PodMonitors, named(OPERATOR), { spec: operator }),
    manifest(PodMonitors, named(KARPENTER), { spec: karpenters }),
    manifest(PrometheusRules, named(OPERATOR), { spec: alertRules() }),
  ];
}
