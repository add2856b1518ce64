// Debian's Ignition and cloud-init, unpacked and never installed, so that neither looks for a cloud.
import { existsSync, mkdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Program, run, scratchFolder } from '../../../src/sandbox/servers/processes.ts';
import { cacheFolder, debianPackages, ensureTools } from '../../../src/sandbox/servers/tools.ts';

const PYTHON_LIBRARIES = [
  ...['attr', 'certifi', 'chardet', 'charset-normalizer', 'configobj', 'idna', 'jinja2', 'json-pointer'],
  ...['jsonpatch', 'jsonschema', 'markupsafe', 'pyrsistent', 'requests', 'six', 'urllib3', 'yaml'],
];
const PACKAGES = ['ignition', 'cloud-init', ...PYTHON_LIBRARIES.map((name) => `python3-${name}`)];
const unpacked = join(cacheFolder(), 'debian-ignition-cloud-init');

export async function unpackReaders(): Promise<void> {
  await debianPackages('ignition-cloud-init', PACKAGES);
}

/** Rejects a config with an error. Resolves to the warnings. */
export function validateIgnition(config: string): Promise<string> {
  return run(join(unpacked, 'usr/bin/ignition-validate'), ['-'], { stdin: config });
}

/** Runs the client's fetch and files stages into a scratch root. Resolves to a reader of that root. */
export async function runIgnition(config: string) {
  const folder = scratchFolder('ignition');
  const root = join(folder, 'root');
  // Debian's build ends by applying SELinux labels. This root has no policy, so that step gets a stand-in.
  mkdirSync(join(root, 'etc/selinux'), { recursive: true });
  writeFileSync(join(root, 'etc/selinux/config'), 'SELINUXTYPE=none\n');
  writeFileSync(join(folder, 'setfiles'), '#!/bin/sh\ncat >/dev/null\n', { mode: 0o755 });
  writeFileSync(join(folder, 'config.ign'), config);
  const client = join(unpacked, 'usr/lib/dracut/modules.d/30ignition/ignition');
  const flags = ['--platform=file', `--root=${root}`, '--log-to-stdout'];
  const state = ['config-cache', 'state-file', 'neednet'].map((flag) => `--${flag}=${join(folder, flag)}`);
  const env = {
    PATH: `${folder}:${process.env.PATH}`,
    IGNITION_CONFIG_FILE: join(folder, 'config.ign'),
    IGNITION_SYSTEM_CONFIG_DIR: join(folder, 'none'),
  };
  for (const stage of ['fetch', 'files']) {
    // It gives every file to root, which a user namespace allows anyone.
    const args = ['--map-root-user', client, ...flags, ...state, `--stage=${stage}`];
    const { code, stdout, stderr } = await new Program('unshare', args, { env }).exited;
    if (code !== 0) throw new Error(`${stdout}${stderr}`.match(/^CRITICAL.*/gm)?.join('\n') ?? stderr);
  }
  return (path: string) => {
    const file = join(root, path);
    return existsSync(file)
      ? { content: readFileSync(file, 'utf8'), mode: statSync(file).mode & 0o777 }
      : undefined;
  };
}

/** Has kubeadm check a configuration against its types. With `criSocket` set, it looks for no runtime. */
export async function validateKubeadm(config: string): Promise<string> {
  const path = join(scratchFolder('kubeadm'), 'join.yaml');
  writeFileSync(path, config);
  const kubeadm = join(dirname((await ensureTools()).kubectl), 'kubeadm');
  return run(kubeadm, ['config', 'validate', `--config=${path}`]);
}

/** What cloud-init's own handlers make of userdata, on a machine with this instance data. Nothing is run. */
export async function readCloudInit(userData: string, instanceData: object) {
  const script = join(import.meta.dirname, 'read-cloud-init.py');
  const env = { PYTHONPATH: join(unpacked, 'usr/lib/python3/dist-packages'), PYTHONDONTWRITEBYTECODE: '1' };
  const stdin = JSON.stringify({ userData, instanceData });
  return JSON.parse(await run('/usr/bin/python3', [script, scratchFolder('cloud-init')], { env, stdin }));
}
