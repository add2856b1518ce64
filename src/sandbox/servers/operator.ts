import { packagePath } from '../../util/package-files.ts';
import { freePort, Program, scratchFolder, type ProgramOptions } from './processes.ts';

export const OPERATOR_ACCOUNT = { namespace: 'autoprovision-system', name: 'autoprovision' };

export interface OperatorOptions extends Pick<CommandOptions, 'binary'> {
  /** Further flags of `run`. */
  args?: string[];
  env?: Record<string, string>;
  /** False returns without waiting for /readyz. */
  wait?: boolean;
  onOutput?: (text: string) => void;
}

export interface CommandOptions extends Pick<ProgramOptions, 'env' | 'stdin' | 'onOutput'> {
  /** Another build than this package's own. */
  binary?: string | undefined;
}

/** A command of the built binary. It inherits no cluster, cloud account, proxy or flag from the user. */
export class Command extends Program {
  constructor(args: string[], { env, binary, ...options }: CommandOptions) {
    super(process.execPath, [binary ?? packagePath('dist/autoprovision.js'), ...args], {
      name: `autoprovision ${args[0] ?? ''}`,
      env: { PATH: process.env.PATH, HOME: scratchFolder('home'), AWS_EC2_METADATA_DISABLED: 'true', ...env },
      ...options,
    });
  }
}

/** The operator as a child process. */
export class Operator extends Command {
  /** Serves /healthz, /readyz and /metrics. */
  readonly url: string;

  private constructor(address: string, args: string[], options: CommandOptions) {
    super(['run', `--listen=${address}`, ...args], options);
    this.url = `http://${address}`;
  }

  static async start({ args = [], wait = true, ...options }: OperatorOptions): Promise<Operator> {
    const operator = new Operator(`127.0.0.1:${await freePort()}`, args, options);
    if (wait) await operator.waitUntil(async () => (await fetch(`${operator.url}/readyz`)).ok);
    return operator;
  }

  async metrics(): Promise<string> {
    return (await fetch(`${this.url}/metrics`)).text();
  }
}
