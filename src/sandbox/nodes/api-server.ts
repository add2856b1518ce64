import type { Authority } from '../servers/pki.ts';
import { GATEWAY } from './subnet.ts';

/** What lets an API server reach container nodes and verify them, and be reached under the gateway's name. */
export const NODE_ACCESS_ARGS = [
  '--egress-selector-config-file=egress.json',
  '--kubelet-preferred-address-types=InternalIP',
  '--kubelet-certificate-authority=ca.crt',
  '--kubelet-client-certificate=kubelet-client.crt',
  '--kubelet-client-key=kubelet-client.key',
  `--tls-sni-cert-key=gateway.crt,gateway.key:${GATEWAY.name}`,
];

/** The files that those flags name, but for ca.crt. */
export async function nodeAccessFiles(
  authority: Authority,
  proxySocket: string,
): Promise<Record<string, string>> {
  const client = await authority.issueClient('kube-apiserver', ['system:masters']);
  const gateway = await authority.issueServer([GATEWAY.name]);
  const connection = { proxyProtocol: 'HTTPConnect', transport: { uds: { udsName: proxySocket } } };
  return {
    'egress.json': JSON.stringify({
      apiVersion: 'apiserver.k8s.io/v1beta1',
      kind: 'EgressSelectorConfiguration',
      egressSelections: [{ name: 'cluster', connection }],
    }),
    'kubelet-client.crt': client.cert,
    'kubelet-client.key': client.key,
    'gateway.crt': gateway.cert,
    'gateway.key': gateway.key,
  };
}
