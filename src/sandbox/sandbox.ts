import { keyOf } from '../kube/resources.ts';
import { Cloud } from './aws/cloud.ts';
import { identityOf } from './aws/instances.ts';
import { Cluster } from './cluster.ts';
import { startEtcd, type Etcd } from './etcd.ts';
import { controlPlaneNamespaceOf } from './hypershift/api.ts';
import { roleARN, withDefaults, type HostedClusterSettings } from './hypershift/cluster-objects.ts';
import { HyperShift } from './hypershift/hypershift.ts';
import type { Tenant } from './hypershift/tenant.ts';
import { standInKarpenter } from './karpenter/karpenter.ts';
import type { Report } from './loop.ts';
import { Machines } from './machine.ts';
import {
  Command,
  Operator,
  OPERATOR_ACCOUNT,
  type CommandOptions,
  type OperatorOptions,
} from './operator.ts';
import type { Outcome } from './processes.ts';
import { startScheduler } from './scheduler.ts';
import { Workloads, type Launcher } from './workloads.ts';

export interface SandboxOptions {
  /** Runs Karpenter's pod. Default: the stand-in Karpenter. */
  launcher?: Launcher;
  /** False leaves out the management cluster's garbage collector and namespace controller. */
  controllers?: boolean;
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
  readonly workloads: Workloads;
  /** The latest distinct errors of the stand-ins: the first place to look when something does not happen. */
  readonly problems = new Set<string>();
  readonly #options: SandboxOptions;
  readonly #guestStops = new Map<string, () => Promise<void>>();
  readonly #commands: Command[] = [];
  #hypershift: HyperShift | undefined;
  #operatorKubeconfig: Promise<string> | undefined;

  private constructor(options: SandboxOptions, etcd: Etcd, management: Cluster, cloud: Cloud) {
    this.#options = options;
    this.etcd = etcd;
    this.management = management;
    this.cloud = cloud;
    const launcher = options.launcher ?? standInKarpenter(cloud, this.#reporter('karpenter'));
    this.workloads = new Workloads(management.client, launcher, this.#reporter('workloads'));
    cloud.on('launch', (instance) => {
      if (instance.userData) this.machines.boot(instance.id, identityOf(instance));
    });
    cloud.on('terminate', ({ id }) => this.machines.halt(id));
  }

  static async start(options: SandboxOptions = {}): Promise<Sandbox> {
    const etcd = await startEtcd();
    const management = await Cluster.create({ name: 'management', etcd });
    const sandbox = new Sandbox(options, etcd, management, await Cloud.start());
    try {
      sandbox.#hypershift = await HyperShift.start(management, {
        imageFor: (version, arch) => sandbox.cloud.image(version, arch),
        stopGuest: (key) => sandbox.#stopGuest(key),
        report: sandbox.#reporter('hypershift'),
      });
      await sandbox.#restartControllers();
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

  async addHostedCluster(options: HostedClusterOptions): Promise<Tenant> {
    const { guest: wanted = true, controllers = true, role = true, ...given } = options;
    const settings = withDefaults(given);
    const { infraID } = settings;
    const clusterTag = { [`kubernetes.io/cluster/${infraID}`]: 'owned' };
    this.cloud.subnets.push({
      id: settings.subnetID,
      zone: `${settings.region}a`,
      tags: { ...clusterTag, 'kubernetes.io/role/internal-elb': '1', 'karpenter.sh/discovery': infraID },
    });
    // The default group gets no discovery tag unless HyperShift runs Karpenter itself.
    const groupTags = { ...clusterTag, Name: `${infraID}-default-sg` };
    this.cloud.securityGroups.push({ id: settings.securityGroupID, tags: groupTags });

    const guest = wanted === true ? await this.#startGuest(settings, controllers) : wanted || undefined;
    if (guest) this.cloud.iam.addIssuer(guest.issuer);
    if (guest && role) this.cloud.iam.trust(roleARN(infraID, 'karpenter'), guest.issuer);
    return this.hypershift.add(settings, guest);
  }

  /** Applies `autoprovision manifests`, once. Resolves to a kubeconfig of the operator's ServiceAccount. */
  install(manifestArgs: string[] = []): Promise<string> {
    this.#operatorKubeconfig ??= this.#install(manifestArgs);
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
    return [...[...this.problems].slice(-20), ...this.machines.stuck(), ...log].join('\n');
  }

  async close(): Promise<void> {
    await Promise.all(this.#commands.map((command) => command.kill()));
    this.#hypershift?.stop();
    await this.workloads.stop();
    this.machines.haltAll();
    this.cloud.close();
    await Promise.all([...this.#guestStops.keys()].map((key) => this.#stopGuest(key)));
    await this.management.close();
    await this.etcd.stop();
  }

  async #install(manifestArgs: string[]): Promise<string> {
    const command = this.spawn(['manifests', ...manifestArgs]);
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
    const guest = await Cluster.create({ name: settings.name, etcd: this.etcd, controllers, hosts });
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
