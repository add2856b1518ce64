// A stand-in for `kubeadm join`, up to the point where it starts the kubelet.
import { createHash, X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { get } from 'node:https';
import { json } from 'node:stream/consumers';
import { parse } from 'yaml';
import * as z from 'zod';
import { inlineEndpoint, type InlineKubeconfig } from '../../../kube/kubeconfig/inline.ts';
import { ConfigMaps, Nodes } from '../../../kube/objects/resources.ts';
import { isRecord } from '../../../util/json.ts';
import { Base64Text } from '../../../util/schemas.ts';
import { namedClient } from '../../servers/clients.ts';
import { requireLoopback } from '../../servers/loopback.ts';
import type { KubeletSetup, MachineIdentity } from '../boot.ts';
import { Taints } from '../pods.ts';
import { firstBoot } from './first-boot.ts';
import { CLOUD_INIT_JOIN, IGNITION_JOIN } from './worker-data.ts';

const Join = z.object({
  discovery: z.object({
    bootstrapToken: z.object({
      apiServerEndpoint: z.string(),
      token: z.string(),
      caCertHashes: z.array(z.string()),
    }),
  }),
  nodeRegistration: z.object({
    name: z.string(),
    taints: Taints,
    kubeletExtraArgs: z.array(z.object({ name: z.string(), value: z.string() })).default([]),
  }),
  patches: z.object({ directory: z.string() }).optional(),
});
const ClusterInfo = z.object({ data: z.object({ kubeconfig: z.string() }) });
const Kubeconfig = z.object({
  clusters: z.tuple([z.object({ cluster: z.object({ 'certificate-authority-data': Base64Text }) })]),
});
const StoredKubeletConfig = z.object({ data: z.object({ kubelet: z.string() }).optional() });
const KubeletPatch = z.looseObject({ maxPods: z.number().optional() });

export async function kubeadmJoin(identity: MachineIdentity, signal: AbortSignal): Promise<KubeletSetup> {
  const files = await firstBoot(identity, signal);
  const text = files.get(CLOUD_INIT_JOIN) ?? files.get(IGNITION_JOIN) ?? '';
  const { discovery, nodeRegistration, patches } = Join.parse(parse(text, { version: '1.1' }));
  const { name: nodeName, taints, kubeletExtraArgs } = nodeRegistration;
  const { apiServerEndpoint, token, caCertHashes } = discovery.bootstrapToken;
  const server = `https://${apiServerEndpoint}`;
  const access = { server, ca: await discoverCA(server, caCertHashes, signal), token };
  const clusterWide = await readAsKubeadm(access, nodeName);

  const config: KubeletSetup['config'] = {
    maxPods: 110,
    serverTLSBootstrap: false,
    ...clusterWide,
    registerWithTaints: taints,
  };
  for (const path of [...files.keys()].sort()) {
    if (!patches || !path.startsWith(`${patches.directory}/kubeletconfiguration`)) continue;
    for (const [field, value] of Object.entries(KubeletPatch.parse(parse(files.get(path) ?? '')))) {
      const before = config[field];
      config[field] = isRecord(before) && isRecord(value) ? { ...before, ...value } : value;
    }
  }
  const flags = new Map(kubeletExtraArgs.map(({ name, value }) => [name, value]));
  // A flag replaces the whole map of the configuration file.
  if (flags.has('system-reserved')) config.systemReserved = pairsOf(flags.get('system-reserved'));
  if (flags.has('kube-reserved')) config.kubeReserved = pairsOf(flags.get('kube-reserved'));
  const node = {
    nodeName,
    providerID: flags.get('provider-id') ?? '',
    labels: { ...identity.labels, ...pairsOf(flags.get('node-labels')) },
  };
  return { access, config, node };
}

function pairsOf(flag: string | undefined): Record<string, string> {
  const pairs = (flag?.split(',') ?? []).map((pair) => pair.split('='));
  return Object.fromEntries(pairs.map(([key = '', value = '']) => [key, value]));
}

/** As kubeadm does: unverified at first, and then held to the pinned key. */
async function discoverCA(server: string, hashes: string[], signal: AbortSignal): Promise<string> {
  const url = requireLoopback(`${server}/api/v1/namespaces/kube-public/configmaps/cluster-info`);
  const request = get(url, { rejectUnauthorized: false, agent: false, signal });
  const [response] = (await once(request, 'response')) as [IncomingMessage];
  const { kubeconfig } = ClusterInfo.parse(await json(response)).data;
  const ca = Kubeconfig.parse(parse(kubeconfig)).clusters[0].cluster['certificate-authority-data'];
  const key = new X509Certificate(ca).publicKey.export({ type: 'spki', format: 'der' });
  if (hashes.includes(`sha256:${createHash('sha256').update(key).digest('hex')}`)) return ca;
  throw new Error("the cluster's CA is not among caCertHashes");
}

/** Resolves to the cluster's kubelet configuration. */
async function readAsKubeadm(access: InlineKubeconfig, nodeName: string): Promise<object> {
  const client = namedClient('kubeadm', inlineEndpoint(access));
  try {
    await client.get(Nodes, { name: nodeName }, z.unknown());
    const namespace = 'kube-system';
    await client.get(ConfigMaps, { namespace, name: 'kubeadm-config' }, z.unknown());
    const stored = await client.get(ConfigMaps, { namespace, name: 'kubelet-config' }, StoredKubeletConfig);
    return KubeletPatch.parse(parse(stored?.data?.kubelet ?? '{}'));
  } finally {
    client.close();
  }
}
