import { mkdir, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { run } from '../../src/sandbox/processes.ts';
import { cacheFolder, installOnce } from '../../src/sandbox/tools.ts';

/**
 * The path of promtool, which conda-forge's prometheus lacks: `PROMTOOL` if that is set, or else the one
 * in Debian 12's package. That is only unpacked, since installing it would start a server.
 */
export async function ensurePromtool(): Promise<string> {
  if (process.env.PROMTOOL) return process.env.PROMTOOL;
  const cwd = join(cacheFolder(), 'debian-prometheus');
  try {
    await installOnce(cwd, async () => {
      await mkdir(cwd);
      await run('apt-get', ['download', 'prometheus'], { cwd });
      const [archive = ''] = await readdir(cwd);
      await run('dpkg-deb', ['--extract', archive, '.'], { cwd });
      await rm(join(cwd, archive));
    });
    const promtool = join(cwd, 'usr/bin/promtool');
    await run(promtool, ['--version']);
    return promtool;
  } catch (error) {
    throw new Error('cannot get promtool from apt: install it, and set PROMTOOL to its path', {
      cause: error,
    });
  }
}
