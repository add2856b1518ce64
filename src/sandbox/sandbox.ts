import { LEASE_LEDGER } from '../election/shards.ts';
import { ConfigMaps, keyOf, Leases, pathOf } from '../kube/objects/resources.ts';
import { ContainerNodes } from './nodes/container-nodes.ts';
import { Cluster } from './servers/cluster.ts';
import { startEtcd, type Etcd } from './servers/etcd.ts';
import { isLoopback } from './servers/loopback.ts';
import {
  Command,
  Operator,
  OPERATOR_ACCOUNT,
  type CommandOptions,
  type OperatorOptions,
} from './servers/operator.ts';
import type { Outcome } from './servers/processes.ts';
import { Cloud } from './stand-ins/aws/cloud.ts';
import { identityOf, type Instance } from './stand-ins/aws/instances.ts';
import { controlPlaneNamespaceOf } from './stand-ins/hypershift/api.ts';
import { roleARN, withDefaults, type HostedClusterSettings } from './stand-ins/hypershift/cluster-objects.ts';
import { HyperShift } from './stand-ins/hypershift/hypershift.ts';
import type { Tenant } from './stand-ins/hypershift/tenant.ts';
import { standInKarpenter } from './stand-ins/karpenter/karpenter.ts';
import type { Report } from './stand-ins/loop.ts';
import { Machines } from './stand-ins/machine.ts';
import { startScheduler } from './stand-ins/scheduler.ts';
import { Workloads, type Launcher } from './stand-ins/workloads.ts';
import { State, type SavedCluster } from './state/state.ts';

export interface SandboxOptions {
  /** Runs Karpenter's pod. Default: the stand-in Karpenter. */
  launcher?: Launcher;
  /** False leaves out the management cluster's garbage collector and namespace controller. */
  controllers?: boolean;
  /** What an instance boots: a stand-in machine, or a container node with a real kubelet. */
  nodes?: 'stand-in' | 'kubelet';
  /** A folder that keeps the clusters, the stand-in cloud and the machines from one start to the next. */
  state?: string | undefined;
  /** The loopback address of the API servers. Default: 127.0.0.1. */
  address?: string | undefined;
}

interface Parts {
  etcd: Etcd;
  management: Cluster;
  cloud: Cloud;
  state: State | undefined;
  nodes: ContainerNodes | undefined;
}

export interface HostedClusterOptions extends Partial<HostedClusterSettings> {
  name: string;
  /** False gives a cluster whose API never comes up, which costs no process. A Cluster is used as it is. */
  guest?: boolean | Cluster;
  /** False leaves out the guest's signer, garbage collector and disruption controller. */
  controllers?: boolean;
  /** False leaves out the role `<infraID>-karpenter`. */
  role?: boolean;
}

/** For `aws.roleARN` in a policy: names the role that each hosted cluster comes with. */
export const ROLE_ARN_TEMPLATE = roleARN('${infraID}', 'karpenter');

const KEPT_PROBLEMS = 200;

/** A management cluster and its guests on real API servers, with stand-ins for all that surrounds them. */
export class Sandbox {
  readonly etcd: Etcd;
  readonly management: Cluster;
  readonly cloud: Cloud;
  readonly machines = new Machines();
  /** Takes the place of `machines` when the nodes are real kubelets. */
  readonly nodes: ContainerNodes | undefined;
  readonly state: State | undefined;
  /** The hosted clusters that came back from the state folder, by `namespace/name`. */
  readonly resumed = new Map<string, Tenant>();
  readonly workloads: Workloads;
  /** The latest distinct errors of the stand-ins: the first place to look when something does not happen. */
  readonly problems = new Set<string>();
  readonly #options: SandboxOptions;
  readonly #guestStops = new Map<string, () => Promise<void>>();
  readonly #commands: Command[] = [];
  #hypershift: HyperShift | undefined;
  #operatorKubeconfig: Promise<string> | undefined;

  private constructor(options: SandboxOptions, { etcd, management, cloud, state, nodes }: Parts) {
    this.#options = options;
    this.state = state;
    this.nodes = nodes;
    this.etcd = etcd;
    this.management = management;
    this.cloud = cloud;
    const launcher = options.launcher ?? standInKarpenter(cloud, this.#reporter('karpenter'));
    this.workloads = new Workloads(management.client, launcher, this.#reporter('workloads'));
    cloud.on('launch', (instance) => this.#boot(instance));
    cloud.on('terminate', ({ id }) => (nodes ?? this.machines).halt(id));
  }

  static async start(options: SandboxOptions = {}): Promise<Sandbox> {
    const { address, nodes: kind = 'stand-in' } = options;
    if (address !== undefined && !isLoopback(address)) {
      throw new Error(`${JSON.stringify(address)} is not a loopback address, such as 127.0.0.2`);
    }
    const state = options.state === undefined ? undefined : await State.open(options.state, kind);
    const nodes = kind === 'kubelet' ? await ContainerNodes.start(state?.records) : undefined;
    const etcd = await startEtcd(state?.records.child('etcd').folder);
    const records = state?.records.child('management');
    const management = await Cluster.create({ name: 'management', etcd, address, records });
    const cloud = await Cloud.start();
    state?.keepInstances(cloud);
    const sandbox = new Sandbox(options, { etcd, management, cloud, state, nodes });
    try {
      sandbox.#hypershift = await HyperShift.start(management, {
        imageFor: (version, arch) => sandbox.cloud.image(version, arch),
        stopGuest: (key) => sandbox.#stopGuest(key).then(() => state?.forgetCluster(key)),
        records: state?.records.child('ignition'),
        network: nodes?.network,
        report: sandbox.#reporter('hypershift'),
      });
      await sandbox.#restartControllers();
      if (state) await sandbox.#resume(state);
    } catch (error) {
      await sandbox.close();
      throw error;
    }
    return sandbox;
  }

  get hypershift(): HyperShift {
    if (!this.#hypershift) throw new Error('the sandbox has not started');
    return this.#hypershift;
  }

  /** A cluster that came back from the state folder is returned as it is. */
  async addHostedCluster(options: HostedClusterOptions): Promise<Tenant> {
    const resumed = this.resumed.get(keyOf(withDefaults(options)));
    if (resumed && (await resumed.exists())) return resumed;
    return this.#add(options, false);
  }

  /** Moves a guest's API server to a new port, and perhaps a new CA, and publishes that as HyperShift would. */
  async moveGuest({ guest, settings }: Tenant, options: { newAuthority?: boolean } = {}): Promise<void> {
    await guest.move(options);
    await this.hypershift.republish(settings, guest);
  }

  async #add(options: HostedClusterOptions, exists: boolean): Promise<Tenant> {
    const { guest: wanted = true, controllers = true, role = true, ...given } = options;
    const settings = withDefaults(given);
    const { infraID } = settings;
    const clusterTag = { [`kubernetes.io/cluster/${infraID}`]: 'owned' };
    const isPublicOnly = settings.annotations['hypershift.openshift.io/aws-machine-public-ips'] === 'true';
    if (isPublicOnly) this.cloud.subnetsWithoutNat.add(settings.subnetID);
    const roleTag = `kubernetes.io/role/${isPublicOnly ? 'elb' : 'internal-elb'}`;
    this.cloud.subnets.push({
      id: settings.subnetID,
      zone: `${settings.region}a`,
      tags: { ...clusterTag, [roleTag]: '1', 'karpenter.sh/discovery': infraID },
    });
    // The default group gets no discovery tag unless HyperShift runs Karpenter itself.
    const groupTags = { ...clusterTag, Name: `${infraID}-default-sg` };
    this.cloud.securityGroups.push({ id: settings.securityGroupID, tags: groupTags });

    const guest = wanted === true ? await this.#startGuest(settings, controllers) : wanted || undefined;
    if (guest) this.cloud.iam.addIssuer(guest.issuer);
    if (guest && role) this.cloud.iam.trust(roleARN(infraID, 'karpenter'), guest.issuer);
    if (exists) return this.hypershift.republish(settings, guest);
    const tenant = await this.hypershift.add(settings, guest, this.state !== undefined);
    this.state?.noteAdded({ ...settings, guest: wanted === true, controllers, role });
    return tenant;
  }

  async #resume(state: State): Promise<void> {
    const instances = [...this.cloud.instances.values()];
    const guests: Cluster[] = [];
    const resumeCluster = async (saved: SavedCluster): Promise<void> => {
      if (!(await this.hypershift.hasControlPlane(withDefaults(saved)))) {
        state.cluster(saved).erase();
        return;
      }
      const tenant = await this.#add(saved, true);
      this.resumed.set(tenant.key, tenant);
      if (saved.guest) guests.push(tenant.guest);
    };
    await Promise.all(state.clusters().map(resumeCluster));
    for (const instance of instances) if (instance.state === 'running') this.#boot(instance, guests);
    // Their holder ended with the last run, and the next operator would wait for them to expire.
    const { namespace } = OPERATOR_ACCOUNT;
    await this.management.client.request('DELETE', pathOf(Leases, { namespace }));
    await this.management.client.delete(ConfigMaps, { namespace, name: LEASE_LEDGER });
  }

  #boot(instance: Instance, resumedGuests: Cluster[] = []): void {
    const { id, userData } = instance;
    const isCutOff = this.cloud.subnetsWithoutNat.has(instance.subnetId) && !instance.publicIp;
    if (!userData || isCutOff) return;
    if (this.nodes) this.nodes.boot(id, identityOf(instance));
    else this.machines.boot(id, identityOf(instance), this.state?.diskOf(id, resumedGuests));
  }

  /** Applies `autoprovision manifests`, once. Resolves to a kubeconfig of the operator's ServiceAccount. */
  install(manifestArgs: string[] = [], options: CommandOptions = {}): Promise<string> {
    this.#operatorKubeconfig ??= this.#install(manifestArgs, options);
    return this.#operatorKubeconfig;
  }

  /** Installs if need be, and runs the built operator under its own ServiceAccount. */
  async startOperator(options: OperatorOptions = {}): Promise<Operator> {
    const env = { KUBECONFIG: await this.install(), AWS_ENDPOINT_URL: this.cloud.url, ...options.env };
    const operator = await Operator.start({ ...options, env });
    this.#commands.push(operator);
    return operator;
  }

  /** Starts any command of the built binary, as the management cluster's admin. */
  spawn(args: string[], options: CommandOptions = {}): Command {
    const defaults = { KUBECONFIG: this.management.kubeconfig, AWS_ENDPOINT_URL: this.cloud.url };
    const command = new Command(args, { ...options, env: { ...defaults, ...options.env } });
    this.#commands.push(command);
    return command;
  }

  /** Runs a command to its end, whatever its exit code. */
  cli(args: string[], options?: CommandOptions): Promise<Outcome> {
    return this.spawn(args, options).exited;
  }

  /** What went wrong lately, in the stand-ins and in the operator that was started last. */
  diagnosis(): string {
    const operator = this.#commands.findLast((command) => command instanceof Operator);
    const log = operator ? [operator.failure('logged').message] : [];
    return [...[...this.problems].slice(-20), ...(this.nodes ?? this.machines).stuck(), ...log].join('\n');
  }

  async close(): Promise<void> {
    await Promise.all(this.#commands.map((command) => command.kill()));
    this.#hypershift?.stop();
    await this.workloads.stop();
    this.machines.haltAll();
    await this.nodes?.close();
    this.cloud.close();
    await Promise.all([...this.#guestStops.keys()].map((key) => this.#stopGuest(key)));
    await this.management.close();
    await this.etcd.stop();
    await this.state?.close();
  }

  async #install(manifestArgs: string[], options: CommandOptions): Promise<string> {
    const command = this.spawn(['manifests', ...manifestArgs], options);
    const { code, stdout } = await command.exited;
    if (code !== 0) throw command.failure('failed');
    await this.management.apply(stdout);
    await this.#restartControllers();
    return this.management.kubeconfigFor(await this.management.accessAs(OPERATOR_ACCOUNT));
  }

  async #restartControllers(): Promise<void> {
    if (this.#options.controllers ?? true) await this.management.restartControllers();
  }

  async #startGuest(settings: HostedClusterSettings, controllers: boolean): Promise<Cluster> {
    const hosts = ['kube-apiserver', `kube-apiserver.${controlPlaneNamespaceOf(settings)}.svc`];
    const guest = await Cluster.create({
      name: settings.name,
      etcd: this.etcd,
      controllers,
      hosts,
      address: this.#options.address,
      records: this.state?.cluster(settings),
      nodeProxy: this.nodes?.network.proxySocket,
    });
    const scheduler = startScheduler(guest.client, this.#reporter(`scheduler of ${settings.name}`));
    this.#guestStops.set(keyOf(settings), async () => {
      scheduler.stop();
      await guest.close();
    });
    return guest;
  }

  async #stopGuest(key: string): Promise<void> {
    await this.#guestStops.get(key)?.();
    this.#guestStops.delete(key);
  }

  #reporter(source: string): Report {
    return (message) => {
      this.problems.add(`${source}: ${message}`);
      const [oldest = ''] = this.problems;
      if (this.problems.size > KEPT_PROBLEMS) this.problems.delete(oldest);
    };
  }
}
