import { Autoprovisioners, type OperatorAnswers } from '../api/autoprovisioner.ts';
import { withGuest, withHandle } from '../cluster/runtime/one-off.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import type { ClusterHandle } from '../contracts/platform.ts';
import { FleetView, type Supposing } from '../fleet/view.ts';
import { Registry } from '../gates/registry.ts';
import type { Resolution } from '../gates/resolve.ts';
import { KubeClient } from '../kube/client/client.ts';
import type { Endpoint } from '../kube/client/connections.ts';
import { ignoring } from '../kube/client/errors.ts';
import { keyOf } from '../kube/objects/resources.ts';
import type { Watch } from '../kube/runtime/cache.ts';
import { messageOf } from '../util/errors.ts';
import { someOf } from '../util/text.ts';

/** Somebody is waiting, and a command can go on without the guest. */
const GUEST_TIMEOUT_MS = 5000;

/** One command's look at the fleet, through the operator's own view. */
export class Session {
  readonly client: KubeClient;
  readonly view: FleetView;
  readonly #server: string;

  constructor(endpoint: Endpoint, namespace: string) {
    this.#server = endpoint.server;
    this.client = new KubeClient(endpoint);
    this.view = new FleetView(this.client, namespace, Registry.load());
  }

  async hasOurCrds(): Promise<boolean> {
    try {
      const discovery = this.client.request('GET', `/apis/${Autoprovisioners.apiVersion}`);
      return (await ignoring([404], discovery)) !== undefined;
    } catch (error) {
      throw this.#unreadable(messageOf(error));
    }
  }

  /** Waits until the whole view has been read. */
  async ready(): Promise<void> {
    if (!(await this.hasOurCrds())) {
      const fix = 'choose the management cluster, or apply `autoprovision manifests`';
      throw new Error(`the cluster at ${this.#server} does not have autoprovision's CRDs: ${fix}`);
    }
    await this.read(this.view.caches);
  }

  /** Throws unless all of the caches follow the server. */
  async read(caches: Watch[]): Promise<void> {
    await Promise.all(caches.map((cache) => cache.attempted));
    const error = caches.find((cache) => cache.error)?.error;
    if (error) throw this.#unreadable(error);
  }

  /** Hosted clusters, and Autoprovisioners that wait for theirs. */
  keys(): string[] {
    const provisioners = this.view.provisioners.values().map(({ metadata }) => keyOf(metadata));
    return [...new Set([...this.view.platform.keys(), ...provisioners])].sort();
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

  /** Undefined until an operator has seen the cluster. */
  operatorAnswers(key: string): OperatorAnswers | undefined {
    return this.view.provisioners.get(key)?.status?.operatorAnswers;
  }

  resolve(cluster: HostedCluster, supposing?: Supposing): Resolution {
    return this.view.resolve(cluster, this.operatorAnswers(cluster.key) ?? {}, supposing);
  }

  withHandle<T>(key: string, work: (handle: ClusterHandle) => T | Promise<T>): Promise<T> {
    return withHandle(this.view.platform, key, this.client, work);
  }

  /** For a few reads, without the watches that the operator keeps. */
  withGuest<T>(key: string, work: (guest: KubeClient, handle: ClusterHandle) => Promise<T>): Promise<T> {
    return this.withHandle(key, (handle) =>
      withGuest(handle, GUEST_TIMEOUT_MS, this.client.clock, (guest) => work(guest, handle)),
    );
  }

  close(): void {
    this.view.stop();
    this.client.close();
  }

  #unreadable(cause: string): Error {
    return new Error(`cannot read the cluster at ${this.#server}: ${cause}`);
  }
}
