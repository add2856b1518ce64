// CSRs that no stand-in machine sends.
import { isIP } from 'node:net';
import { inlineEndpoint } from '../../src/kube/kubeconfig/inline.ts';
import { namedClient } from '../../src/sandbox/servers/clients.ts';
import { submitCsr, type KubeletCsr } from '../../src/sandbox/stand-ins/csr.ts';
import type { MachineRecord } from './kinds.ts';
import type { Subject } from './subject.ts';
import type { World } from './world.ts';

interface Request {
  user: string;
  groups: string[];
  csr: KubeletCsr;
}

interface Material {
  subject: Subject;
  /** One of its registered nodes. */
  node: MachineRecord;
  /** A machine that is another cluster's, or is not Karpenter's. */
  stranger: MachineRecord;
}

function asKubelet({ nodeName }: MachineRecord, csr: KubeletCsr): Request {
  return { user: `system:node:${nodeName}`, groups: ['system:nodes'], csr };
}

function asBootstrapper({ platform }: Subject, nodeName: string): Request {
  return { ...platform.bootstrapper, csr: { kind: 'client', nodeName } };
}

/** Requests that are each one step from an honest one. */
export const FORGERIES = {
  'a name that no machine has': ({ subject }) => asBootstrapper(subject, 'ip-10-9-9-9.ec2.internal'),
  "a stranger's name": ({ subject, stranger }) => asBootstrapper(subject, stranger.nodeName),
  'a registered name': ({ subject, node }) => asBootstrapper(subject, node.nodeName),
  'a further address': ({ node }) =>
    asKubelet(node, {
      kind: 'serving',
      nodeName: node.nodeName,
      dnsNames: [node.nodeName],
      ipAddresses: ['10.9.9.9'],
    }),
  'a further DNS name': ({ node }) =>
    asKubelet(node, {
      kind: 'serving',
      nodeName: node.nodeName,
      dnsNames: [node.nodeName, 'kubernetes.default'],
    }),
  'a serving certificate, asked for by the bootstrapper': ({ subject, node }) => ({
    ...subject.platform.bootstrapper,
    csr: { kind: 'serving', nodeName: node.nodeName, dnsNames: [node.nodeName] },
  }),
} satisfies Record<string, (material: Material) => Request>;

/** Resolves to false if the cluster has no node to forge from. */
export async function forge(world: World, subject: Subject, trick: keyof typeof FORGERIES): Promise<boolean> {
  const node = registeredNode(subject);
  const stranger =
    world.subjects.flatMap((other) => (other === subject ? [] : other.running()))[0] ??
    subject.provider.machines().find(({ isKarpenters }) => !isKarpenters);
  if (!node || !stranger) return false;

  subject.forgeries.add(await submit(subject, FORGERIES[trick]({ subject, node, stranger })));
  world.tally.saw('CSR forged', subject.kind);
  return true;
}

/** The serving request that a machine would have been right to send, before a newer one got its name. */
export async function askAsFormerHolder(subject: Subject, machine: MachineRecord): Promise<string> {
  const { nodeName, names } = machine;
  const ipAddresses = names.filter((name) => isIP(name));
  const name = await submit(
    subject,
    asKubelet(machine, { kind: 'serving', nodeName, dnsNames: [nodeName], ipAddresses }),
  );
  subject.forgeries.add(name);
  return name;
}

/** An honest request. Resolves to false if the cluster has no node to send it. */
export async function renewClientCertificate(subject: Subject): Promise<boolean> {
  const node = registeredNode(subject);
  if (node) await submit(subject, asKubelet(node, { kind: 'client', nodeName: node.nodeName }));
  return node !== undefined;
}

export function registeredNode(subject: Subject): MachineRecord | undefined {
  const registered = subject.claims.map(({ status }) => status.nodeName);
  return subject.running().find(({ nodeName }) => registered.includes(nodeName));
}

/** Resolves to the CSR's name. */
async function submit({ site }: Subject, { user, groups, csr }: Request): Promise<string> {
  const client = namedClient('requester', inlineEndpoint(await site.cluster.accessAsUser(user, groups)));
  try {
    return (await submitCsr(client, csr)).name;
  } finally {
    client.close();
  }
}
