import { stringify } from 'yaml';
import { KubeClient } from '../../kube/client/client.ts';
import { ConnectionPool, type Endpoint } from '../../kube/client/connections.ts';
import type { Stream } from '../../kube/client/stream.ts';
import type { InlineKubeconfig } from '../../kube/kubeconfig/inline.ts';
import { base64 } from '../../util/schemas.ts';

/**
 * A client with its own user agent and field manager, so that its writes are not taken for the operator's.
 * It follows a change of `endpoint.server`.
 */
export function namedClient(name: string, endpoint: Endpoint): KubeClient {
  class NamedPool extends ConnectionPool {
    #server = endpoint.server;
    #current = new ConnectionPool(endpoint);

    override open(method: string, path: string, headers: Record<string, string>): Promise<Stream> {
      if (this.#server !== endpoint.server) {
        this.#current.close();
        this.#current = new ConnectionPool(endpoint);
        this.#server = endpoint.server;
      }
      return this.#current.open(method, path, { ...headers, 'user-agent': name });
    }

    override close(): void {
      this.#current.close();
    }
  }
  return new KubeClient(new NamedPool(endpoint), { fieldManager: name, timeoutMs: 60_000 });
}

export function kubeconfigText({ server, ca, cert, key, token }: InlineKubeconfig): string {
  const user = {
    'client-certificate-data': cert && base64(cert),
    'client-key-data': key && base64(key),
    token,
  };
  return stringify({
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name: 'cluster', cluster: { server, 'certificate-authority-data': base64(ca) } }],
    users: [{ name: 'admin', user }],
    contexts: [{ name: 'admin', context: { cluster: 'cluster', user: 'admin' } }],
    'current-context': 'admin',
  });
}
