import { join } from 'node:path';
import { packagePath } from '../../util/package-files.ts';
import { scratchFolder } from '../servers/processes.ts';
import { buildGoTools, condaEnvironment } from '../servers/tools.ts';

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
