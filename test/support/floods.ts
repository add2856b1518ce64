// What a guest's admin can fill a real API server with.
import { randomBytes } from 'node:crypto';
import pMap from 'p-map';
import { CLIENT_SIGNER } from '../../src/approval/csr.ts';
import { NodeClaims } from '../../src/karpenter/claims.ts';
import type { KubeClient } from '../../src/kube/client/client.ts';
import { Csrs, manifest, Nodes } from '../../src/kube/objects/resources.ts';
import { NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import { buildCsr } from '../../src/sandbox/servers/pki.ts';
import { base64 } from '../../src/util/schemas.ts';

const DISTINCT_REQUESTS = 100;
/** Just under what the API server allows for annotations. */
const BULKY = { annotations: { bulk: 'x'.repeat(250_000) } };
const MEGABYTE = 'x'.repeat(1_000_000);

export async function times(
  count: number,
  work: (index: number) => Promise<unknown>,
  concurrency = 32,
): Promise<void> {
  // The answers would fill the memory.
  await pMap(Array(count).keys(), (index) => work(index).then(() => undefined), { concurrency });
}

export async function addClaim(
  guest: KubeClient,
  name: string,
  status: object,
  metadata = {},
): Promise<void> {
  const nodeClassRef = { group: 'karpenter.k8s.aws', kind: 'EC2NodeClass', name: 'default' };
  await guest.create(
    manifest(NodeClaims, { name, ...metadata }, { spec: { nodeClassRef, requirements: [] } }),
  );
  await guest.patch(NodeClaims, { name }, { status }, 'status');
}

async function requestFor(nodeName: string): Promise<string> {
  return (await buildCsr({ subject: `O=system:nodes, CN=system:node:${nodeName}` })).pem;
}

function addCsr(client: KubeClient, name: string, pem: string): Promise<unknown> {
  const spec = {
    request: base64(pem),
    signerName: CLIENT_SIGNER,
    usages: ['digital signature', 'client auth'],
  };
  return client.create(manifest(Csrs, { name }, { spec }));
}

/** The costly kind of junk: with a kubelet's exact shape, for nodes that do not exist. */
export async function floodWithCsrs(bootstrapper: KubeClient, count: number): Promise<void> {
  const requests = await pMap(Array(DISTINCT_REQUESTS).keys(), (index) => requestFor(`made-up-${index}`));
  await times(count, (index) =>
    addCsr(bootstrapper, `junk-${index}`, requests[index % requests.length] ?? ''),
  );
}

/** Each names a machine that the cloud has to be asked about. */
export function floodWithClaims(guest: KubeClient, count: number): Promise<void> {
  return times(count, (index) =>
    addClaim(guest, `junk-${index}`, { providerID: `aws:///us-east-1a/i-${randomBytes(8).toString('hex')}` }),
  );
}

export function floodWithClasses(guest: KubeClient, count: number): Promise<void> {
  return times(count, (index) =>
    guest.create(manifest(NodeClassResource, { name: `junk-${index}` }, { spec: {} })),
  );
}

/** As many CSRs, claims and Nodes, each about as large as the API server allows. */
export async function floodWithBulk(guest: KubeClient, count: number): Promise<void> {
  const request = (await requestFor('bulky')) + MEGABYTE;
  const addOneOfEach = async (index: number): Promise<void> => {
    const name = `bulky-${index}`;
    await addCsr(guest, name, request);
    await guest.create(manifest(Nodes, { name, ...BULKY }));
    await addClaim(guest, name, { imageID: MEGABYTE }, BULKY);
  };
  // The client bounds the answers that it holds at once.
  await times(count, addOneOfEach, 4);
}

export function addBulkyClass(guest: KubeClient, name: string): Promise<unknown> {
  const spec = { blockDeviceMappings: [{ deviceName: MEGABYTE, ebs: { volumeSize: '1Gi' } }] };
  return guest.create(manifest(NodeClassResource, { name }, { spec }));
}
