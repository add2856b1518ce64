import * as z from 'zod';
import type { KubeClient } from '../../kube/client/client.ts';
import { Conditions, Identified, isTrue } from '../../kube/objects/metadata.ts';
import { Csrs, pathOf } from '../../kube/objects/resources.ts';
import { Cache } from '../../kube/runtime/cache.ts';
import { base64, Base64Text } from '../../util/schemas.ts';
import { buildCsr, type CsrOptions, type KeyPair } from '../servers/pki.ts';

export const BOOTSTRAPPER = { namespace: 'openshift-machine-config-operator', name: 'node-bootstrapper' };

const KINDS = {
  client: { signerName: 'kubernetes.io/kube-apiserver-client-kubelet', usage: 'client auth' },
  serving: { signerName: 'kubernetes.io/kubelet-serving', usage: 'server auth' },
};

/** By default, exactly what a kubelet sends. Every further field departs from that. */
export interface KubeletCsr extends Partial<CsrOptions> {
  kind: keyof typeof KINDS;
  nodeName: string;
  /** Merged into the object's spec: `usages`, `signerName`, `expirationSeconds`. */
  spec?: object;
}

const SignedCsr = Identified.extend({
  status: z.object({ certificate: Base64Text.optional(), conditions: Conditions }),
});

/** Creates the request as the client's user. Resolves to its name and its private key. */
export async function submitCsr(client: KubeClient, csr: KubeletCsr): Promise<{ name: string; key: string }> {
  const { signerName, usage } = KINDS[csr.kind];
  const subject: CsrOptions['subject'] = [{ O: ['system:nodes'] }, { CN: [`system:node:${csr.nodeName}`] }];
  const { pem, key } = await buildCsr({ subject, ...csr });
  const usages = ['digital signature', ...(csr.keyType === 'rsa' ? ['key encipherment'] : []), usage];
  const created = await client.request('POST', pathOf(Csrs), {
    metadata: { generateName: 'csr-' },
    spec: { request: base64(pem), signerName, usages, ...csr.spec },
  });
  return { name: Identified.parse(created).metadata.name, key };
}

/** Submits a request and waits for its certificate. Fails once it is denied, failed or deleted. */
export async function obtainCertificate(
  client: KubeClient,
  csr: KubeletCsr,
  signal: AbortSignal,
): Promise<KeyPair> {
  const { name, key } = await submitCsr(client, csr);
  signal.throwIfAborted();
  return new Promise((resolve, reject) => {
    const finish = (cert?: string): void => {
      cache.stop();
      signal.removeEventListener('abort', abandon);
      if (cert) resolve({ cert, key });
      else reject(new Error(`${name} ended without a certificate`));
    };
    const abandon = (): void => finish();
    const cache = new Cache(client, {
      resource: Csrs,
      schema: SignedCsr,
      fieldSelector: `metadata.name=${name}`,
      onChange(current) {
        const refused = ['Denied', 'Failed'].some((type) => isTrue(current?.status.conditions ?? [], type));
        if (!current || refused || current.status.certificate) finish(current?.status.certificate);
      },
    });
    signal.addEventListener('abort', abandon);
  });
}
