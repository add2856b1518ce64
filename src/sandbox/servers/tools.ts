import { createHash } from 'node:crypto';
import { accessSync, constants, existsSync, readFileSync } from 'node:fs';
import { mkdir, readdir, rm, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import { lock } from 'proper-lockfile';
import { messageOf } from '../../util/errors.ts';
import { packagePath } from '../../util/package-files.ts';
import { run, scratchFolder } from './processes.ts';

const TOOL_NAMES = ['etcd', 'kube-apiserver', 'kube-controller-manager', 'kubectl'] as const;
const KUBERNETES_PACKAGES = ['kubernetes-server=1.34.3', 'kubernetes-client=1.34.3', 'etcd=3.4.16'];
const INSTALLERS = ['micromamba', 'mamba', 'conda'];
const FINISHED_MARKER = '.autoprovision-installed';

/** The path of each program. */
export type Tools = Record<(typeof TOOL_NAMES)[number], string>;

export function cacheFolder(): string {
  return join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'autoprovision');
}

/** Finds the control plane's programs, and installs them if any is missing. */
export async function ensureTools(): Promise<Tools> {
  const cached = environmentFolder(KUBERNETES_PACKAGES);
  const found = toolsIn([
    process.env.KUBEBUILDER_ASSETS ?? '',
    isInstalled(cached) ? join(cached, 'bin') : '',
    ...pathFolders(),
  ]);
  if (found) return found;

  try {
    const installed = toolsIn([await condaEnvironment(KUBERNETES_PACKAGES)]);
    if (!installed) throw new Error(`${cached} lacks some of them; delete it to install them again`);
    return installed;
  } catch (error) {
    throw new Error(
      `the sandbox needs ${TOOL_NAMES.join(', ')}. Put them on PATH or in the folder that ` +
        `KUBEBUILDER_ASSETS names, or let it install them: ${messageOf(error)}`,
      { cause: error },
    );
  }
}

/** Installs conda-forge packages, such as `etcd=3.4.16`, once per user. Resolves to their bin folder. */
export async function condaEnvironment(specs: string[]): Promise<string> {
  const folder = environmentFolder(specs);
  await installOnce(folder, async () => {
    const installer = INSTALLERS.map((name) => findProgram(name, pathFolders())).find(Boolean);
    if (!installer) throw new Error(`install micromamba, mamba or conda, to get ${specs.join(' ')}`);
    process.stderr.write(`Installing ${specs.join(' ')} from conda-forge into ${folder}\n`);
    const args = ['create', '--yes', '--prefix', folder, '--override-channels', '--channel', 'conda-forge'];
    await run(installer, [...args, ...specs], { onOutput: (text) => process.stderr.write(text) });
  });
  return join(folder, 'bin');
}

/** Unpacks Debian packages, once per user, and resolves to their root. Installing them would start their services. */
export async function debianPackages(name: string, packages: string[]): Promise<string> {
  const folder = join(cacheFolder(), `debian-${name}`);
  await installOnce(folder, async () => {
    process.stderr.write(`Unpacking ${packages.join(' ')} from Debian into ${folder}\n`);
    const cwd = scratchFolder('debs');
    // With lists of its own, it needs neither root nor an earlier `apt-get update`.
    const lists = scratchFolder('apt-lists');
    const options = [`Dir::State::Lists=${lists}`, `Dir::Cache=${lists}`, 'APT::Sandbox::User=root'].flatMap(
      (option) => ['-o', option],
    );
    await run('apt-get', [...options, 'update']);
    await run('apt-get', [...options, 'download', ...packages], { cwd });
    for (const archive of await readdir(cwd)) await run('dpkg-deb', ['--extract', archive, folder], { cwd });
  });
  return folder;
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

/**
 * Has `install` create `folder`, unless it already has. Callers in other processes wait their turn,
 * and whatever an interrupted install left is removed first.
 */
export async function installOnce(folder: string, install: () => Promise<void>): Promise<void> {
  if (isInstalled(folder)) return;
  await mkdir(join(folder, '..'), { recursive: true });
  const unlock = await lock(folder, {
    realpath: false,
    stale: 20_000,
    retries: { retries: 7200, factor: 1, minTimeout: 250 },
  });
  try {
    if (isInstalled(folder)) return;
    await rm(folder, { recursive: true, force: true });
    await install();
    await writeFile(join(folder, FINISHED_MARKER), '');
  } finally {
    await unlock();
  }
}

function environmentFolder(specs: string[]): string {
  return join(cacheFolder(), specs.join('_').replace(/[^\w.-]+/g, '-'));
}

function isInstalled(folder: string): boolean {
  return existsSync(join(folder, FINISHED_MARKER));
}

function pathFolders(): string[] {
  return (process.env.PATH ?? '').split(delimiter);
}

function toolsIn(folders: string[]): Tools | undefined {
  const paths = TOOL_NAMES.map((name) => [name, findProgram(name, folders)]);
  return paths.every(([, path]) => path) ? (Object.fromEntries(paths) as Tools) : undefined;
}

function findProgram(name: string, folders: string[]): string | undefined {
  return folders
    .filter(Boolean)
    .map((folder) => join(folder, name))
    .find(isExecutable);
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}
