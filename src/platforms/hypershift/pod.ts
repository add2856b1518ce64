import { KARPENTER } from '../../api/names.ts';
import type { PodConventions } from '../../contracts/platform.ts';
import { hypershift, type ControlPlaneObject } from './objects.ts';

/** Revision 1 added `EGRESS_EXEMPTION`. */
export const POD_REVISION = 1;

/**
 * Without this label, HyperShift's egress policy keeps the pod from the management cluster's network, where a proxy or
 * a VPC endpoint may be. HyperShift's own Karpenter has it too. It grants no credential.
 */
const EGRESS_EXEMPTION = { [hypershift('need-management-kas-access')]: 'true' };

/** Makes Karpenter's pod land, and be treated, like the control plane's own. */
export function podConventions(
  { metadata, spec }: ControlPlaneObject,
  runAsUser: number | undefined,
  revision: number,
): PodConventions {
  const namespace = metadata.namespace ?? '';
  const dedicatedNodes = [
    { key: hypershift('control-plane'), value: 'true', weight: 50 },
    { key: hypershift('cluster'), value: namespace, weight: 100 },
  ];
  const sameControlPlane = { [hypershift('hosted-control-plane')]: namespace };
  const restartDate = metadata.annotations[hypershift('restart-date')];

  return {
    runAsUser,
    labels: {
      ...spec.labels,
      ...sameControlPlane,
      ...(revision >= 1 && EGRESS_EXEMPTION),
      [hypershift('control-plane-component')]: KARPENTER,
    },
    annotations: restartDate ? { [hypershift('restart-date')]: restartDate } : {},
    spec: {
      priorityClassName:
        metadata.annotations[hypershift('control-plane-priority-class')] ?? 'hypershift-control-plane',
      // This is set on the pod, because OpenShift adds to a ServiceAccount's list and we would fight over it.
      imagePullSecrets: [{ name: 'pull-secret' }],
      nodeSelector: spec.nodeSelector,
      tolerations: [
        ...dedicatedNodes.map(({ key, value }) => ({ key, operator: 'Equal', value, effect: 'NoSchedule' })),
        ...spec.tolerations,
      ],
      affinity: {
        nodeAffinity: {
          preferredDuringSchedulingIgnoredDuringExecution: dedicatedNodes.map(({ key, value, weight }) => ({
            weight,
            preference: { matchExpressions: [{ key, operator: 'In', values: [value] }] },
          })),
        },
        podAffinity: {
          preferredDuringSchedulingIgnoredDuringExecution: [
            {
              weight: 100,
              podAffinityTerm: {
                labelSelector: { matchLabels: sameControlPlane },
                topologyKey: 'kubernetes.io/hostname',
              },
            },
          ],
        },
      },
    },
  };
}
