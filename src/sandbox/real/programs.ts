import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf } from '../../kube/errors.ts';
import { packagePath } from '../../kube/package-files.ts';
import { run } from '../processes.ts';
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
  const karpenter = await ensureKarpenter();
  return { karpenter, python: join(await condaEnvironment(MOTO_PACKAGES), 'python') };
}

async function ensureKarpenter(): Promise<string> {
  const pins = createHash('sha256')
    .update(readFileSync(rigFile('go.mod')))
    .digest('hex');
  const folder = join(cacheFolder(), `karpenter-${pins.slice(0, 12)}`);
  const binary = join(folder, 'karpenter');
  await installOnce(folder, async () => {
    process.stderr.write(`Building Karpenter into ${folder}. This takes a few minutes, once.\n`);
    try {
      await run('go', ['build', '-trimpath', '-ldflags=-s -w', '-o', binary, KARPENTER_PACKAGE], {
        cwd: rigFile('.'),
        env: { ...process.env, CGO_ENABLED: '0' },
      });
    } catch (error) {
      throw new Error(`cannot build Karpenter, which needs Go 1.26.6 or later: ${messageOf(error)}`, {
        cause: error,
      });
    }
  });
  return binary;
}
