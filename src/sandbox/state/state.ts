import * as z from 'zod';
import { keyOf, type Ref } from '../../kube/objects/resources.ts';
import { StringMap } from '../../util/schemas.ts';
import type { Cluster } from '../servers/cluster.ts';
import type { Cloud } from '../stand-ins/aws/cloud.ts';
import { STATE_CODES, type Instance } from '../stand-ins/aws/instances.ts';
import type { HostedClusterSettings } from '../stand-ins/hypershift/cluster-objects.ts';
import { Enrolment, type Disk } from '../stand-ins/machine.ts';
import { claimFolder, type StateFolder } from './folder.ts';
import type { Records } from './records.ts';

const SAVE_CLOUD_EVERY_MS = 1000;

const SavedInstance = z.object({
  id: z.string(),
  account: z.string(),
  zone: z.string(),
  state: z.enum(Object.keys(STATE_CODES) as Instance['state'][]),
  launchTime: z.coerce.date(),
  visibleAt: z.number(),
  instanceType: z.string(),
  imageId: z.string(),
  arch: z.string(),
  subnetId: z.string(),
  privateDnsName: z.string(),
  privateIp: z.string(),
  secondaryIps: z.array(z.string()),
  ipv6Addresses: z.array(z.string()),
  publicIp: z.string().optional(),
  publicDnsName: z.string().optional(),
  tags: StringMap,
  userData: z.string().optional(),
});

/** The options that a hosted cluster was added with. The rest of its settings pass through as they were saved. */
const SavedCluster = z.looseObject({
  name: z.string(),
  namespace: z.string(),
  guest: z.boolean(),
  controllers: z.boolean(),
  role: z.boolean(),
});
export type SavedCluster = z.infer<typeof SavedCluster>;

/** What a sandbox keeps between runs. Each part is written as it changes, so a kill loses no more than a stop. */
export class State {
  readonly records: Records;
  /** One folder for each machine, by instance id. */
  readonly machines: Records;
  readonly #folder: StateFolder;
  readonly #clusters: Records;
  #stopSaving = (): void => undefined;

  private constructor(folder: StateFolder) {
    this.#folder = folder;
    this.records = folder.records;
    this.machines = folder.records.child('machines');
    this.#clusters = folder.records.child('clusters');
  }

  /** One kind of node cannot boot from the disks of another, so a folder keeps the kind of its first run. */
  static async open(path: string, nodes: string): Promise<State> {
    const folder = await claimFolder(path);
    try {
      const before = folder.records.read('nodes', z.string()) ?? nodes;
      if (before !== nodes) throw new Error(`${path} was made with --nodes=${before}, and needs it again`);
      folder.records.write('nodes', nodes);
    } catch (error) {
      await folder.release();
      throw error;
    }
    return new State(folder);
  }

  async close(): Promise<void> {
    this.#stopSaving();
    await this.#folder.release();
  }

  cluster({ namespace = '', name }: Ref): Records {
    return this.#clusters.child(`${namespace}.${name}`);
  }

  /** The hosted clusters that were added in full. */
  clusters(): SavedCluster[] {
    return this.#clusters
      .children()
      .flatMap((name) => this.#clusters.child(name).read('added', SavedCluster) ?? []);
  }

  noteAdded(cluster: HostedClusterSettings & Pick<SavedCluster, 'guest' | 'controllers' | 'role'>): void {
    this.cluster(cluster).write('added', cluster);
  }

  forgetCluster(key: string): void {
    const cluster = this.clusters().find((saved) => keyOf(saved) === key);
    if (cluster) this.cluster(cluster).erase();
  }

  /** Gives the cloud its instances back, and saves them from now on. */
  keepInstances(cloud: Cloud): void {
    for (const instance of this.records.read('instances', z.array(SavedInstance)) ?? []) {
      if (instance.state === 'shutting-down') instance.state = 'terminated';
      cloud.instances.set(instance.id, instance);
    }
    for (const id of this.machines.children()) {
      if (cloud.instances.get(id)?.state === 'terminated') this.machines.child(id).erase();
    }

    let saved = '';
    const save = (): void => {
      const instances = [...cloud.instances.values()];
      const text = JSON.stringify(instances);
      if (text !== saved) this.records.write('instances', instances);
      saved = text;
    };
    cloud.on('launch', save).on('terminate', save);
    // Tags and addresses change without an event.
    const timer = setInterval(save, SAVE_CLOUD_EVERY_MS).unref();
    this.#stopSaving = () => {
      clearInterval(timer);
      save();
    };
  }

  /** A stand-in machine's disk. Its kubeconfig follows the guest with the same CA to wherever that is now. */
  diskOf(id: string, guests: Cluster[]): Disk {
    const records = this.machines.child(id);
    const enrolment = records.read('enrolment', Enrolment);
    const guest = guests.find(({ authority }) => authority.cert === enrolment?.access.ca);
    if (enrolment && guest) enrolment.access.server = guest.server;
    return { enrolment, save: (value) => records.write('enrolment', value) };
  }
}
