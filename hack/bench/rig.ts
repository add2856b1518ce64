import { readFileSync } from 'node:fs';
import { Autoprovisioner, Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { Policies } from '../../src/api/policy.ts';
import { isTrue } from '../../src/kube/objects/metadata.ts';
import { manifest } from '../../src/kube/objects/resources.ts';
import { ROLE_ARN_TEMPLATE, Sandbox } from '../../src/sandbox/sandbox.ts';
import type { Cluster } from '../../src/sandbox/servers/cluster.ts';
import { freePort, Program } from '../../src/sandbox/servers/processes.ts';
import type { Tenant } from '../../src/sandbox/stand-ins/hypershift/tenant.ts';
import { idleLauncher } from '../../src/sandbox/stand-ins/workloads.ts';
import { packagePath } from '../../src/util/package-files.ts';
import { Observer } from './observe.ts';
import { startPeer, type Peer } from './peer/peer.ts';
import { untilQuiet } from './usage.ts';

export interface Options {
  clusters: number;
  /** How many clusters have their gate turned on at a time. Default: all. */
  wave?: number | undefined;
  idleSeconds: number;
  /** For the operator's `node`. */
  nodeFlag: string[];
  keep: boolean;
  /** Leaves out the largest inputs. */
  quick: boolean;
  /** The path of HyperShift's karpenter-operator. */
  peer?: string | undefined;
}

/** The operator serves the clusters of this namespace, and leaves those of any other alone. */
export const SERVED = 'served';
export const GATE_ON = { featureGates: { Autoprovision: true }, aws: { roleARN: ROLE_ARN_TEMPLATE } };

/** A management cluster of its own, with the operator installed. No Karpenter runs. */
export class Rig {
  readonly sandbox: Sandbox;
  readonly options: Options;
  readonly provisioners: Observer<Autoprovisioner>;
  readonly #env: Record<string, string>;
  #operator: Program | undefined;
  #peer: Peer | undefined;

  private constructor(sandbox: Sandbox, options: Options, env: Record<string, string>) {
    this.sandbox = sandbox;
    this.options = options;
    this.#env = env;
    this.provisioners = new Observer(sandbox.management.client, {
      resource: Autoprovisioners,
      schema: Autoprovisioner,
      namespace: SERVED,
    });
  }

  static async use<T>(options: Options, work: (rig: Rig) => Promise<T>): Promise<T> {
    const sandbox = await Sandbox.start({ launcher: idleLauncher, controllers: false });
    const rig = new Rig(sandbox, options, {
      KUBECONFIG: await sandbox.install(),
      AWS_ENDPOINT_URL: sandbox.cloud.url,
      AWS_EC2_METADATA_DISABLED: 'true',
      NODE_OPTIONS: imageNodeOptions(),
    });
    try {
      return await work(rig);
    } catch (error) {
      console.error(sandbox.diagnosis(), rig.#operator?.failure('logged').message);
      throw error;
    } finally {
      rig.provisioners.stop();
      await rig.stopOperator();
      await rig.#peer?.stop();
      await sandbox.close();
    }
  }

  get operator(): Program {
    if (!this.#operator) throw new Error('the operator has not been started');
    return this.#operator;
  }

  /** Returns as soon as the process exists, so that its start can be timed. */
  async startOperator(flags: string[] = []): Promise<void> {
    const args = [...(await this.#args()), ...flags];
    this.#operator = new Program(process.execPath, args, { name: 'operator', env: this.#env });
  }

  /** Resolves to undefined unless the benchmark was given the peer's binary. */
  async startPeer(): Promise<Peer | undefined> {
    if (this.options.peer) this.#peer = await startPeer(this.sandbox, this.options.peer);
    return this.#peer;
  }

  /** In order, so that it releases its Lease and writes any profile. */
  async stopOperator(): Promise<void> {
    await this.#operator?.stop();
  }

  async commandLine(): Promise<string> {
    const variables = Object.entries(this.#env).map(([name, value]) => `${name}='${value}'`);
    return ['env -i', ...variables, process.execPath, ...(await this.#args())].join(' ');
  }

  async setPolicy(spec: object): Promise<void> {
    const policy = manifest(Policies, { name: SERVED }, { spec: { namespaces: [SERVED], ...spec } });
    await this.sandbox.management.client.apply(policy);
  }

  /** By default, its guest is a real API server. */
  addCluster(name: string, guest: Cluster | true = true, namespace = SERVED): Promise<Tenant> {
    return this.sandbox.addHostedCluster({ name, namespace, labels: { name }, guest, controllers: false });
  }

  /** One cluster, served and settled. */
  async serveOne(): Promise<Tenant> {
    const tenant = await this.addCluster('one');
    await this.setPolicy(GATE_ON);
    await this.startOperator();
    await this.untilReady(1);
    await untilQuiet(this.operator);
    return tenant;
  }

  untilReady(count: number): Promise<void> {
    return this.provisioners.untilCount(count, ({ status }) => isTrue(status?.conditions ?? [], 'Ready'));
  }

  async #args(): Promise<string[]> {
    const listen = `--listen=127.0.0.1:${await freePort()}`;
    return [...this.options.nodeFlag, packagePath('dist/autoprovision.js'), 'run', listen];
  }
}

/** The resource of each of the operator's writes so far, oldest first, but for its Leases. */
export async function writesTo(cluster: Cluster): Promise<string[]> {
  const writes = await cluster.writes({ userAgent: 'autoprovision' });
  return writes.map(({ resource }) => resource).filter((resource) => resource !== 'leases');
}

/** How the operator's image tunes Node. */
function imageNodeOptions(): string {
  return /^ENV NODE_OPTIONS=(.*)$/m.exec(readFileSync(packagePath('hack/Containerfile'), 'utf8'))?.[1] ?? '';
}
