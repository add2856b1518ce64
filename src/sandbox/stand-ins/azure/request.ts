// The calling side of the node bootstrapping API.
import { once } from 'node:events';
import { request, type IncomingMessage, type RequestOptions } from 'node:http';
import { text } from 'node:stream/consumers';
import { requireLoopback } from '../../servers/loopback.ts';

/** What Karpenter sends for a plain class and pool. */
export function provisionValues(profile: object = {}): object {
  const provisionProfile = {
    name: '',
    vmSize: 'Standard_D4s_v5',
    architecture: 'x64',
    osType: 2,
    osSku: 1,
    mode: 2,
    distro: 'aks-ubuntu-containerd-24.04-gen2',
    orchestratorVersion: '1.34.3',
    storageProfile: 'ManagedDisks',
    vnetSubnetID: '/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/v/subnets/n',
    vnetCidrs: [],
    maxPods: 250,
    customNodeLabels: { 'karpenter.sh/nodepool': 'default', 'karpenter.sh/do-not-sync-taints': 'true' },
    nodeTaints: [],
    nodeInitializationTaints: ['karpenter.sh/unregistered:NoExecute'],
    customKubeletConfig: { allowedUnsafeSysctls: null },
    securityProfile: { sshAccess: 0 },
    enableFIPS: false,
    artifactStreamingProfile: { enabled: false },
    ...profile,
  };
  return { provisionProfile, provisionHelperValues: { skuCPU: 4, skuMemory: 16 } };
}

/** A GET with a body, which `fetch` refuses to send. */
export async function askBootstrapServer(
  url: string,
  body: object | string,
  { headers, ...options }: Omit<RequestOptions, 'headers'> & { headers?: Record<string, string> } = {},
): Promise<{ status: number; body: unknown }> {
  const payload = typeof body === 'string' ? body : JSON.stringify(body);
  const usual = { 'content-type': 'application/json', 'content-length': Buffer.byteLength(payload) };
  const call = request(requireLoopback(url), { ...options, headers: { ...usual, ...headers } }).end(payload);
  const [response] = (await once(call, 'response')) as [IncomingMessage];
  return { status: response.statusCode ?? 0, body: JSON.parse(await text(response)) };
}
