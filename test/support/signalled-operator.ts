import { createRequire } from 'node:module';
import { pathToFileURL } from 'node:url';
import type { OperatorOptions } from '../../src/sandbox/servers/operator.ts';
import { packagePath } from '../../src/util/package-files.ts';

/** Options for an operator whose requests never time out, and whose timers of `waitMs` fire only on SIGUSR2. */
export function signalledOperator(waitMs: number, options: OperatorOptions = {}): OperatorOptions {
  const tsx = pathToFileURL(createRequire(import.meta.url).resolve('tsx'));
  return {
    ...options,
    binary: packagePath('test/support/signalled-operator-main.ts'),
    env: { ...options.env, NODE_OPTIONS: `--import=${tsx.href}`, SIGNALLED_WAIT_MS: String(waitMs) },
  };
}
