import { mkdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { run, scratchFolder } from '../../../src/sandbox/servers/processes.ts';
import { cacheFolder, installOnce } from '../../../src/sandbox/servers/tools.ts';
import { packagePath } from '../../../src/util/package-files.ts';

/** Version 0.1.0. */
const RELEASED_COMMIT = '111347e02fc8fd79db5697a74af11d09a374ceb6';

/** Builds the released commit with the packages of its own lock file, once per user. Resolves to its binary. */
export async function buildReleased(): Promise<string> {
  const cwd = join(cacheFolder(), `released-${RELEASED_COMMIT.slice(0, 12)}`);
  await installOnce(cwd, async () => {
    const archive = join(scratchFolder('released'), 'source.tar');
    await run('git', ['archive', `--output=${archive}`, RELEASED_COMMIT], { cwd: packagePath('.') }).catch(
      (cause: unknown) => {
        const advice = 'In a shallow clone, run `git fetch --unshallow`.';
        throw new Error(`cannot read commit ${RELEASED_COMMIT} from git history. ${advice}`, { cause });
      },
    );
    await mkdir(cwd);
    await run('tar', ['--extract', '--file', archive], { cwd });
    await run('npm', ['ci', '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund'], { cwd });
    await run(process.execPath, ['hack/build.js'], { cwd });
    // The bundle needs none of them.
    await rm(join(cwd, 'node_modules'), { recursive: true });
  });
  return join(cwd, 'dist/autoprovision.js');
}
