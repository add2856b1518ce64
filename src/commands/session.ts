import { Autoprovisioners, type AutoprovisionerStatus } from '../api/autoprovisioner.ts';
import { withGuest, withHandle } from '../cluster/runtime/one-off.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import type { ClusterHandle } from '../contracts/platform.ts';
import { FleetView, type Supposing } from '../fleet/view.ts';
import { Registry } from '../gates/registry.ts';
import type { Resolution } from '../gates/resolve.ts';
import { KubeClient } from '../kube/client/client.ts';
import { ignoring } from '../kube/client/errors.ts';
import { loadEndpoint, type KubeconfigChoice } from '../kube/kubeconfig/load.ts';
import { messageOf } from '../util/errors.ts';
import { someOf } from '../util/text.ts';

/** Short, because a user is waiting, and every command can still report something without the guest cluster. */
const GUEST_TIMEOUT_MS = 5000;

type SessionOptions = KubeconfigChoice & { namespace: string };

/** Connects to the management cluster for the duration of `work`. The caches may still be empty. */
export async function withSession<T>(
  options: SessionOptions,
  work: (session: Session) => Promise<T>,
): Promise<T> {
  const session = new Session(options);
  return work(session).finally(() => {
    session.view.stop();
    session.client.close();
  });
}

/** Like `withSession`, but starts the work only once all hosted clusters, policies and overrides are cached. */
export function withFleet<T>(
  options: SessionOptions,
  work: (session: Session) => T | Promise<T>,
): Promise<T> {
  return withSession(options, async (session) => {
    await session.readFleet();
    return work(session);
  });
}

/** One command's connection to the management cluster, with the same caches that the operator decides from. */
export class Session {
  readonly client: KubeClient;
  readonly view: FleetView;
  readonly server: string;

  constructor(options: SessionOptions) {
    const endpoint = loadEndpoint(options);
    this.server = endpoint.server;
    this.client = new KubeClient(endpoint);
    this.view = new FleetView(this.client, options.namespace, Registry.load());
  }

  async hasOurCrds(): Promise<boolean> {
    try {
      const discovery = this.client.request('GET', `/apis/${Autoprovisioners.apiVersion}`);
      return (await ignoring([404], discovery)) !== undefined;
    } catch (error) {
      throw this.#unreadable(messageOf(error));
    }
  }

  /** Resolves once all hosted clusters, policies and overrides are cached. */
  async readFleet(): Promise<void> {
    if (!(await this.hasOurCrds())) {
      const fix = 'choose the management cluster, or apply `autoprovision manifests`';
      throw new Error(`the cluster at ${this.server} does not have autoprovision's CRDs: ${fix}`);
    }
    await this.waitForSync();
  }

  /** Waits for the first list of each cache, and throws if a list or a watch is failing. */
  async waitForSync(caches = this.view.caches): Promise<void> {
    await Promise.all(caches.map((cache) => cache.attempted));
    const error = caches.find((cache) => cache.error)?.error;
    if (error) throw this.#unreadable(error);
  }

  cluster(key: string): HostedCluster {
    const cluster = this.view.platform.cluster(key);
    if (!cluster) throw this.notFound(key);
    return cluster;
  }

  notFound(key: string): Error {
    const known = this.view.platform.keys().sort();
    const namesakes = known.filter((other) => other.split('/')[1] === key.split('/')[1]);
    const hint = someOf(namesakes.length > 0 ? namesakes : known) || 'none';
    return new Error(`there is no hosted cluster ${key}; there is: ${hint}`);
  }

  /** The status of the cluster's Autoprovisioner. It is empty until an operator has seen the cluster. */
  status(key: string): AutoprovisionerStatus {
    return this.view.provisioners.get(key)?.status ?? {};
  }

  /** A command cannot see the operator's flags or its Unleash, so it takes their answers from the status. */
  resolve(cluster: HostedCluster, supposing?: Supposing): Resolution {
    return this.view.resolve(cluster, this.status(cluster.key).operatorAnswers ?? {}, supposing);
  }

  withHandle<T>(key: string, work: (handle: ClusterHandle) => T | Promise<T>): Promise<T> {
    return withHandle(this.view.platform, key, this.client, work);
  }

  /** Connects to the guest cluster for a few reads. It starts no watch there. */
  withGuest<T>(key: string, work: (guest: KubeClient, handle: ClusterHandle) => Promise<T>): Promise<T> {
    return this.withHandle(key, (handle) =>
      withGuest(handle, GUEST_TIMEOUT_MS, this.client.clock, (guest) => work(guest, handle)),
    );
  }

  #unreadable(cause: string): Error {
    return new Error(`cannot read the cluster at ${this.server}: ${cause}`);
  }
}
