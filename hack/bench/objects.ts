// A machine's Node, NodeClaim and CSRs, shaped and sized as on an OpenShift cluster in use.
import { CLIENT_SIGNER, SERVING_SIGNER } from '../../src/approval/csr.ts';
import { NodeClaims } from '../../src/karpenter/claims.ts';
import { Csrs, manifest, Nodes, type Manifest } from '../../src/kube/objects/resources.ts';
import { buildCsr } from '../../src/sandbox/servers/pki.ts';
import { identityOf, providerIdOf, type Instance } from '../../src/sandbox/stand-ins/aws/instances.ts';
import { BOOTSTRAPPER } from '../../src/sandbox/stand-ins/csr.ts';
import { HASH, HASH_VERSION } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { digest } from '../../src/util/digest.ts';
import { base64 } from '../../src/util/schemas.ts';
import { timestamp } from '../../src/util/text.ts';

export type CsrKind = 'client' | 'serving';

export interface CsrRequest {
  body: Manifest;
  headers: Record<string, string>;
}

/** The class's hash that claims are launched with. */
export const FIRST_HASH = { [HASH]: '11111111111111111111', [HASH_VERSION]: 'v4' };

const IMAGES = 41;
const RESOURCES = { cpu: '4', memory: '15896Mi', pods: '250', 'ephemeral-storage': '120Gi' };
const INSTANCE_TRAITS = {
  category: 'm',
  cpu: '4',
  'cpu-manufacturer': 'intel',
  'cpu-sustained-clock-speed-mhz': '3500',
  'ebs-bandwidth': '10000',
  'encryption-in-transit-supported': 'true',
  family: 'm6i',
  generation: '6',
  hypervisor: 'nitro',
  memory: '16384',
  'network-bandwidth': '1562',
  size: 'xlarge',
};
const INSTANCE_TYPES = [
  'c5',
  'c6a',
  'c6i',
  'c7a',
  'c7i',
  'm5',
  'm6a',
  'm6i',
  'm7a',
  'm7i',
  'r6a',
  'r6i',
].flatMap((family) =>
  ['xlarge', '2xlarge', '4xlarge', '8xlarge', '12xlarge'].map((size) => `${family}.${size}`),
);

function labelsOf(instance: Instance): Record<string, string> {
  const traits = Object.entries(INSTANCE_TRAITS).map(
    ([name, value]) => [`karpenter.k8s.aws/instance-${name}`, value] as const,
  );
  return {
    ...identityOf(instance).labels,
    ...Object.fromEntries(traits),
    'karpenter.k8s.aws/ec2nodeclass': 'default',
    'karpenter.sh/capacity-type': 'on-demand',
    'karpenter.sh/nodepool': 'default',
    'kubernetes.io/os': 'linux',
  };
}

export function claimOf(instance: Instance): Manifest {
  const annotations = {
    ...FIRST_HASH,
    'karpenter.k8s.aws/tagged': 'true',
    'karpenter.sh/nodepool-hash': '6821555240594823858',
    'karpenter.sh/nodepool-hash-version': 'v3',
  };
  const spec = {
    expireAfter: '720h',
    nodeClassRef: { group: 'karpenter.k8s.aws', kind: 'EC2NodeClass', name: 'default' },
    requirements: [
      { key: 'karpenter.sh/capacity-type', operator: 'In', values: ['on-demand'] },
      { key: 'kubernetes.io/arch', operator: 'In', values: [instance.arch] },
      { key: 'node.kubernetes.io/instance-type', operator: 'In', values: INSTANCE_TYPES },
    ],
    resources: { requests: { cpu: '3150m', memory: '9Gi', pods: '14' } },
  };
  return manifest(NodeClaims, { name: instance.id, labels: labelsOf(instance), annotations }, { spec });
}

export function claimStatusOf(instance: Instance, isRegistered: boolean): object {
  const reached = ['Registered', 'Initialized', 'ConsistentStateFound', 'Consolidatable', 'Ready'];
  const conditions = ['Launched', ...(isRegistered ? reached : [])].map((type) => ({
    type,
    status: 'True',
    reason: type,
    message: '',
    observedGeneration: 1,
    lastTransitionTime: timestamp(Date.now()),
  }));
  return {
    providerID: providerIdOf(instance),
    imageID: instance.imageId,
    nodeName: isRegistered ? instance.privateDnsName : undefined,
    capacity: RESOURCES,
    allocatable: RESOURCES,
    conditions,
  };
}

/** The part of a Node's status that each heartbeat rewrites. */
export function heartbeat(): { conditions: object[] } {
  const conditions = ['MemoryPressure', 'DiskPressure', 'PIDPressure', 'Ready'].map((type) => ({
    type,
    status: type === 'Ready' ? 'True' : 'False',
    reason: `KubeletReports${type}`,
    message: `the kubelet has posted its ${type} status`,
    lastHeartbeatTime: timestamp(Date.now()),
    lastTransitionTime: timestamp(0),
  }));
  return { conditions };
}

export function nodeOf(instance: Instance): Manifest {
  const { nodeName: name, providerID, addresses } = identityOf(instance);
  const config = `rendered-worker-${digest('config', 32)}`;
  const annotations = {
    'csi.volume.kubernetes.io/nodeid': JSON.stringify({ 'ebs.csi.aws.com': instance.id }),
    'k8s.ovn.org/host-cidrs': JSON.stringify([`${instance.privateIp}/16`]),
    'k8s.ovn.org/l3-gateway-config': JSON.stringify({ default: { mode: 'shared', addresses } }),
    'k8s.ovn.org/node-chassis-id': digest(instance.id, 36),
    'k8s.ovn.org/zone-name': name,
    'machineconfiguration.openshift.io/currentConfig': config,
    'machineconfiguration.openshift.io/desiredConfig': config,
    'volumes.kubernetes.io/controller-managed-attach-detach': 'true',
  };
  const images = Array.from({ length: IMAGES }, (_, index) => ({
    names: [
      `images.example/release/component@sha256:${digest(index, 64)}`,
      `images.example/release/component:4.21.0-build-${index}`,
    ],
    sizeBytes: 400_000_000 + index,
  }));
  const nodeInfo = {
    architecture: instance.arch,
    bootID: digest(['boot', name], 36),
    containerRuntimeVersion: 'cri-o://1.34.2',
    kernelVersion: '5.14.0-570.el9_6.x86_64',
    kubeletVersion: 'v1.34.3',
    machineID: digest(['machine', name], 32),
    operatingSystem: 'linux',
    osImage: 'Red Hat Enterprise Linux CoreOS 9.6',
    systemUUID: digest(['system', name], 36),
  };
  const status = { ...heartbeat(), addresses, capacity: RESOURCES, allocatable: RESOURCES, nodeInfo, images };
  const labels = { ...labelsOf(instance), 'kubernetes.io/hostname': name };
  return manifest(Nodes, { name, labels, annotations }, { spec: { providerID }, status });
}

export async function csrOf(instance: Instance, kind: CsrKind): Promise<CsrRequest> {
  const node = `system:node:${instance.privateDnsName}`;
  const names =
    kind === 'serving' ? { dnsNames: [instance.privateDnsName], ipAddresses: [instance.privateIp] } : {};
  const { pem } = await buildCsr({ subject: [{ O: ['system:nodes'] }, { CN: [node] }], ...names });
  const spec = {
    request: base64(pem),
    signerName: kind === 'serving' ? SERVING_SIGNER : CLIENT_SIGNER,
    usages: ['digital signature', kind === 'serving' ? 'server auth' : 'client auth'],
  };
  const asNode = { 'impersonate-user': node, 'impersonate-group': 'system:nodes' };
  const asBootstrapper = {
    'impersonate-user': `system:serviceaccount:${BOOTSTRAPPER.namespace}:${BOOTSTRAPPER.name}`,
  };
  return {
    body: manifest(Csrs, { name: `${instance.id}-${kind}` }, { spec }),
    headers: kind === 'serving' ? asNode : asBootstrapper,
  };
}
