import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf } from '../../kube/errors.ts';
import { packagePath } from '../../kube/package-files.ts';
import { run, scratchFolder } from '../processes.ts';
import { cacheFolder, condaEnvironment, installOnce } from '../tools.ts';

const MOTO_PACKAGES = ['moto=5.1.22', 'python=3.14'];
const KARPENTER_PACKAGE = 'github.com/aws/karpenter-provider-aws/cmd/controller';

export interface RealPrograms {
  karpenter: string;
  /** A Python that can import moto. */
  python: string;
}

export function rigFile(name: string): string {
  return packagePath(join('hack/karpenter', name));
}

/** Builds Karpenter and installs moto, once per user. */
export async function ensureRealPrograms(): Promise<RealPrograms> {
  if (process.platform !== 'linux') {
    throw new Error('the real Karpenter runs only on Linux, in a network namespace of its own');
  }
  const folder = await buildGoTools('karpenter', { karpenter: KARPENTER_PACKAGE });
  return { karpenter: join(folder, 'karpenter'), python: await ensurePython() };
}

export async function ensurePython(): Promise<string> {
  return join(await condaEnvironment(MOTO_PACKAGES), 'python');
}

/** Python's arguments for running a command in a network namespace that has only these ports. */
export function isolated(ports: { outgoing: number[]; incoming: number[][] }, command: string[]): string[] {
  return ['-I', rigFile('isolate.py'), scratchFolder('network'), JSON.stringify(ports), ...command];
}

/** Builds packages that `hack/<name>/go.mod` pins, by binary name, once per user. Resolves to their folder. */
export async function buildGoTools(name: string, packages: Record<string, string>): Promise<string> {
  const cwd = packagePath(join('hack', name));
  const pins = createHash('sha256')
    .update(readFileSync(join(cwd, 'go.mod')))
    .digest('hex');
  const folder = join(cacheFolder(), `${name}-${pins.slice(0, 12)}`);
  await installOnce(folder, async () => {
    process.stderr.write(`Building ${name} into ${folder}. This takes a few minutes, once.\n`);
    try {
      for (const [binary, source] of Object.entries(packages)) {
        const args = ['build', '-trimpath', '-ldflags=-s -w', '-o', join(folder, binary), source];
        await run('go', args, { cwd, env: { ...process.env, CGO_ENABLED: '0' } });
      }
    } catch (error) {
      throw new Error(`cannot build ${name}, which needs Go 1.26.6 or later: ${messageOf(error)}`, {
        cause: error,
      });
    }
  });
  return folder;
}
