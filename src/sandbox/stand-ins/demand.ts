import { manifest, Pods, type Manifest } from '../../kube/objects/resources.ts';
import { ARCH_LABEL, NodeClasses, NodePools } from './karpenter/api.ts';

/** A Karpenter NodePool, as a tenant would write it. */
export function nodePool({
  name = 'default',
  nodeClasses = NodeClasses,
  nodeClass = 'default',
  arch = 'amd64',
} = {}): Manifest {
  const spec = {
    nodeClassRef: { group: nodeClasses.apiVersion.split('/')[0], kind: nodeClasses.kind, name: nodeClass },
    requirements: [{ key: ARCH_LABEL, operator: 'In', values: [arch] }],
  };
  return manifest(NodePools, { name }, { spec: { template: { spec } } });
}

/** A pod labelled `app: <name>`. At three CPUs, each one needs a node of its own from the stand-in Karpenter. */
export function pod(name: string, { cpu = '3', nodeSelector = {}, labels = {} } = {}): Manifest {
  const containers = [{ name: 'app', image: 'images.example/app', resources: { requests: { cpu } } }];
  const metadata = { namespace: 'default', name, labels: { app: name, ...labels } };
  return manifest(Pods, metadata, { spec: { nodeSelector, containers } });
}
