import type { Bootstrapper } from '../contracts/platform.ts';
import { messageOf } from '../util/errors.ts';
import { CLIENT_SIGNER, SERVING_SIGNER, type Csr } from './csr.ts';
import { NODE_PREFIX, parseRequest, type RequestedIdentity } from './request.ts';

/** A request that has a kubelet's exact shape, from someone who may send it. */
export interface KubeletRequest {
  kind: 'first-client' | 'client-renewal' | 'serving';
  nodeName: string;
  dnsNames: string[];
  addresses: string[];
  createdAt: number;
}

export interface Refusal {
  reason:
    | 'WrongRequester'
    | 'WrongShape'
    | 'NoMachine'
    | 'ForeignMachine'
    | 'MachineNotRunning'
    | 'RecordTooOld'
    | 'AlreadyRegistered'
    | 'ClaimDeleting'
    | 'OutsideWindow'
    | 'NameNotInRecord'
    | 'NotCounted'
    | 'OverLimit'
    | 'NotAllowed';
  message: string;
}

export function refuse(reason: Refusal['reason'], message: string): Refusal {
  return { reason, message };
}

const NODES_GROUP = 'system:nodes';

/** Checks all that the request alone can show. The cheap checks come first, since anyone may send junk. */
export function checkShape({ metadata, spec }: Csr, bootstrapper: Bootstrapper): KubeletRequest | Refusal {
  const kind = kindOf(spec, bootstrapper);
  if (!kind) return refuse('WrongRequester', `${spec.username} may not ask ${spec.signerName} for a node`);
  const purpose = kind === 'serving' ? 'server auth' : 'client auth';
  const usages = spec.usages.filter((usage) => usage !== 'key encipherment');
  if (!sameSet(usages, ['digital signature', purpose])) return wrongShape("its usages are not a kubelet's");

  let identity: RequestedIdentity;
  try {
    identity = parseRequest(spec.request);
  } catch (error) {
    return wrongShape(messageOf(error));
  }
  const { commonName, organization, dnsNames, addresses } = identity;
  const nodeName = commonName.slice(NODE_PREFIX.length);
  if (organization !== NODES_GROUP || !commonName.startsWith(NODE_PREFIX) || !nodeName) {
    return wrongShape("its subject is not a node's");
  }
  if (kind !== 'first-client' && commonName !== spec.username) {
    return refuse('WrongRequester', `${spec.username} asks for ${commonName}`);
  }
  const hasNames = dnsNames.length + addresses.length > 0;
  if (kind === 'serving' && !hasNames) return wrongShape('a serving certificate needs a name or an address');
  if (kind !== 'serving' && hasNames) return wrongShape('a client certificate has no alternative names');
  return { kind, nodeName, dnsNames, addresses, createdAt: Date.parse(metadata.creationTimestamp) };
}

function kindOf(spec: Csr['spec'], bootstrapper: Bootstrapper): KubeletRequest['kind'] | undefined {
  const fromNode = spec.username.startsWith(NODE_PREFIX) && spec.groups.includes(NODES_GROUP);
  if (spec.signerName === SERVING_SIGNER) return fromNode ? 'serving' : undefined;
  if (spec.signerName !== CLIENT_SIGNER) return undefined;
  if (fromNode) return 'client-renewal';
  const { username, groups } = bootstrapper;
  const isNamed = typeof username === 'string' ? spec.username === username : username.test(spec.username);
  return isNamed && sameSet(spec.groups, groups) ? 'first-client' : undefined;
}

function wrongShape(cause: string): Refusal {
  return refuse('WrongShape', `this is not a kubelet's request: ${cause}`);
}

function sameSet(a: string[], b: string[]): boolean {
  return a.every((item) => b.includes(item)) && b.every((item) => a.includes(item));
}
