import { Lease } from '../../src/election/lease.ts';
import { ignoring } from '../../src/kube/client/errors.ts';
import { Leases } from '../../src/kube/objects/resources.ts';
import { OPERATOR_ACCOUNT, type Operator } from '../../src/sandbox/servers/operator.ts';
import { Violation } from './checker.ts';
import type { FleetIntent } from './intent.ts';
import type { Stage } from './stage.ts';

export interface ProcessOptions {
  deletionTimeoutMs: number;
  /** A build that is broken on purpose, and the environment that picks its fault. */
  binary?: string;
  env?: Record<string, string>;
}

const INTRUDER = 'another-replica';
/** Anyone may take a Lease that reads so, as if its 15 seconds had passed. */
const EXPIRED = { holderIdentity: '', leaseDurationSeconds: 1 };

/** The built operator, from one process to the next, and its Lease. */
export class OperatorProcess {
  /** The output of all its processes. */
  log = '';
  /** For the processes that start from now on. */
  deletionTimeoutMs: number;
  readonly #stage: Stage;
  readonly #options: ProcessOptions;
  #current: Operator | undefined;

  constructor(stage: Stage, options: ProcessOptions) {
    this.#stage = stage;
    this.#options = options;
    this.deletionTimeoutMs = options.deletionTimeoutMs;
  }

  /** Whether the process has got as far as its first line of log. */
  get hasSpoken(): boolean {
    return Boolean(this.#current?.logs());
  }

  get isLeading(): boolean {
    const logs = this.#current?.logs() ?? '';
    return logs.lastIndexOf('holding shards') > logs.lastIndexOf('holding no shard');
  }

  async isReady(): Promise<boolean> {
    return this.#current !== undefined && (await fetch(`${this.#current.url}/readyz`)).ok;
  }

  async start(fleet: FleetIntent): Promise<void> {
    this.#current = await this.startReplica(fleet, this.#stage.management.proxy.relay.url);
  }

  /** A process that reaches the management cluster at `server`. The caller ends it. */
  async startReplica({ flag, featureSet }: FleetIntent, server: string): Promise<Operator> {
    const { sandbox, management, unleash, azure } = this.#stage;
    const { binary, env } = this.#options;
    const access = { ...(await management.cluster.accessAs(OPERATOR_ACCOUNT)), server };
    return sandbox.startOperator({
      binary,
      wait: false,
      env: { ...azure.operatorEnv, ...env, KUBECONFIG: management.cluster.kubeconfigFor(access) },
      onOutput: (text) => (this.log += text),
      args: [
        ...(flag === undefined ? [] : [`--feature-gates=Autoprovision=${flag}`]),
        `--feature-set=${featureSet ? 'TechPreviewNoUpgrade' : 'Default'}`,
        `--unleash-url=${unleash.url}`,
        '--unleash-interval=300ms',
        '--rotation-settle=1s',
        '--max-upgrading=1',
        `--deletion-timeout=${this.deletionTimeoutMs}ms`,
      ],
    });
  }

  async end(signal: 'SIGTERM' | 'SIGKILL'): Promise<void> {
    const operator = this.#current;
    this.#current = undefined;
    await (signal === 'SIGTERM' ? operator?.stop() : operator?.kill());
  }

  checkAlive(): void {
    if (this.#current?.running === false)
      throw new Violation('the operator lives', this.#current.failure('exited').message);
  }

  async takeLease(): Promise<void> {
    await this.#patchLease({ holderIdentity: INTRUDER, leaseDurationSeconds: 15 });
  }

  async giveLeaseBack(): Promise<void> {
    if ((await this.holder()) === INTRUDER) await this.#patchLease(EXPIRED);
  }

  /** Saves the wait for the Lease of a process that is dead. */
  async expireLease(): Promise<void> {
    if ((await this.holder()) !== INTRUDER) await this.#patchLease(EXPIRED);
  }

  async deleteLease(): Promise<void> {
    await this.#stage.management.cluster.client.delete(Leases, OPERATOR_ACCOUNT);
  }

  async holder(): Promise<string | undefined> {
    return (await this.#stage.management.cluster.client.get(Leases, OPERATOR_ACCOUNT, Lease))?.spec
      .holderIdentity;
  }

  async #patchLease(spec: object): Promise<void> {
    await ignoring([404], this.#stage.management.cluster.client.patch(Leases, OPERATOR_ACCOUNT, { spec }));
  }
}
