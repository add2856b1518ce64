import { CONDITIONS, coreCases } from './karpenter/core-cases.ts';
import { crdPairs, describeParity } from './karpenter/parity.ts';

const podTemplateRef = { name: 'spare' };
const scalableRef = { apiGroup: 'apps', kind: 'Deployment', name: 'web' };

const CapacityBuffer = {
  base: {
    apiVersion: 'autoscaling.x-k8s.io/v1beta1',
    kind: 'CapacityBuffer',
    spec: { scalableRef },
    status: CONDITIONS.status,
  },
  create: [
    [
      'spec',
      [{}, { podTemplateRef, replicas: 0 }, { podTemplateRef, limits: { cpu: 1 } }],
      [
        undefined,
        { podTemplateRef },
        { podTemplateRef, percentage: 5 },
        { podTemplateRef, scalableRef, replicas: 1 },
      ],
    ],
    ['spec.scalableRef.kind', ['StatefulSet'], ['', undefined]],
    ['spec.percentage', [0, 200], [-1]],
    ['spec.limits', [{ memory: '1Gi' }], [{ memory: 'much' }]],
  ],
  update: [['spec.replicas', [3], [-1]]],
  status: [...CONDITIONS.rows, ['status.podTemplateRef', [podTemplateRef], [{}]]],
};

const files = ['nodepools', 'nodeclaims', 'nodeoverlays', 'capacitybuffers'];
await describeParity(
  crdPairs(
    'karpenter-unbounded',
    files.map((name) => `karpenter-core/crds/${name}.yaml`),
  ),
  { ...coreCases(['unbounded-cloud.io/site', 'karpenter.k8s.aws/x'], []), CapacityBuffer },
);
