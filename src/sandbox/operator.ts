import { packagePath } from '../kube/package-files.ts';
import { freePort, Program, scratchFolder } from './processes.ts';

export const OPERATOR_ACCOUNT = { namespace: 'autoprovision-system', name: 'autoprovision' };

export interface OperatorOptions {
  /** Further flags of `run`. */
  args?: string[];
  env?: Record<string, string>;
  /** False returns without waiting for /readyz. */
  wait?: boolean;
}

/** A command of the built binary. It inherits no cluster, cloud account, proxy or flag from the user. */
export class Command extends Program {
  constructor(args: string[], env: Record<string, string>, stdin?: string) {
    super(process.execPath, [packagePath('dist/autoprovision.js'), ...args], {
      name: `autoprovision ${args[0] ?? ''}`,
      env: { PATH: process.env.PATH, HOME: scratchFolder('home'), AWS_EC2_METADATA_DISABLED: 'true', ...env },
      stdin,
    });
  }
}

/** The operator as a child process. */
export class Operator extends Command {
  /** Serves /healthz, /readyz and /metrics. */
  readonly url: string;

  private constructor(address: string, args: string[], env: Record<string, string>) {
    super(['run', `--listen=${address}`, ...args], env);
    this.url = `http://${address}`;
  }

  static async start({ args = [], env = {}, wait = true }: OperatorOptions): Promise<Operator> {
    const operator = new Operator(`127.0.0.1:${await freePort()}`, args, env);
    if (wait) await operator.waitUntil(async () => (await fetch(`${operator.url}/readyz`)).ok);
    return operator;
  }

  async metrics(): Promise<string> {
    return (await fetch(`${this.url}/metrics`)).text();
  }
}
