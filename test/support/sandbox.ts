import { afterAll, afterEach } from 'vitest';
import { Sandbox, type SandboxOptions } from '../../src/sandbox/sandbox.ts';

/**
 * A sandbox for one test file: `const sandbox = await useSandbox()` at its top.
 * A test that fails also prints the stand-ins' errors and the end of the operator's log.
 */
export async function useSandbox(options?: SandboxOptions): Promise<Sandbox> {
  const sandbox = await Sandbox.start(options);
  afterEach(({ task }) => {
    if (task.result?.state === 'fail') console.error(sandbox.diagnosis());
  });
  afterAll(() => sandbox.close());
  return sandbox;
}
