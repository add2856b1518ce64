import { KINDS, type Kind, type Row } from './crd-cases.ts';

const { NodePool, FixedNodePool, NodeClaim, NodeOverlay } = KINDS;

/** The cases of the core kinds, with another provider's labels in the place of AWS's. */
export function coreCases(usable: string[], reserved: string[]): Record<string, Kind> {
  const isNeutral = (value: unknown) => !JSON.stringify(value ?? '').includes('karpenter.k8s.aws/');
  const asLabels = (keys: string[]) => keys.map((key) => ({ [key]: 'x' }));
  const adapt = (kind: Kind, ...rows: Row[]): Kind => ({
    ...kind,
    create: [
      ...kind.create.map(([path, accepted, refused]): Row => [
        path,
        accepted.filter(isNeutral),
        refused.filter(isNeutral),
      ]),
      ...rows,
    ],
  });
  const requirement: Row = ['spec.requirements.0.key', usable, reserved];
  return {
    NodePool: adapt(
      NodePool,
      ['spec.template.spec.requirements.0.key', usable, reserved],
      ['spec.template.metadata.labels', asLabels(usable), asLabels(reserved)],
    ),
    FixedNodePool,
    NodeClaim: adapt(NodeClaim, requirement),
    NodeOverlay: adapt(NodeOverlay, requirement),
  };
}

/** For a kind whose conditions are the usual ones. */
export const CONDITIONS = {
  status: NodePool.base.status,
  rows: NodePool.status.filter(([path]) => path.startsWith('status.conditions.0')),
};
