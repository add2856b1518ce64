import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, cpSync, existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { replaceFile } from '../state/records.ts';
import { MOUNTED_IMAGE } from './root.ts';

const CLIENT = join(MOUNTED_IMAGE.debian, 'usr/lib/dracut/modules.d/30ignition/ignition');
const WORK = '/run/ignition';
const DONE = '/var/lib/node/ignited';

/** On the first boot, has Ignition follow the userdata and write the node's files. It waits as long as Ignition does. */
export async function igniteOnce(userData: string): Promise<void> {
  if (existsSync(DONE)) return;
  // Ignition refuses to overwrite a file, so it could not repeat a run on the disk that was cut short.
  const staged = join(WORK, 'root');
  replaceFile(join(WORK, 'config.ign'), userData);
  // Debian's build ends by applying SELinux labels, and a node has no policy.
  replaceFile(join(staged, 'etc/selinux/config'), 'SELINUXTYPE=none\n');
  replaceFile(join(WORK, 'setfiles'), '#!/bin/sh\ncat >/dev/null\n');
  chmodSync(join(WORK, 'setfiles'), 0o700);

  for (const stage of ['fetch', 'files']) await runStage(stage, staged);
  rmSync(join(staged, 'etc/selinux'), { recursive: true });
  cpSync(staged, '/', { recursive: true, verbatimSymlinks: true });
  rmSync(WORK, { recursive: true });
  replaceFile(DONE, '');
}

async function runStage(stage: string, root: string): Promise<void> {
  const scratch = ['config-cache', 'state-file', 'neednet'].map((flag) => `--${flag}=${join(WORK, flag)}`);
  const args = ['--platform=file', `--stage=${stage}`, `--root=${root}`, '--log-to-stdout', ...scratch];
  const env = {
    PATH: `${WORK}:${process.env.PATH ?? ''}`,
    IGNITION_CONFIG_FILE: join(WORK, 'config.ign'),
    IGNITION_SYSTEM_CONFIG_DIR: join(WORK, 'none'),
  };
  // On a failure it prints the whole config, credentials included, to its standard error.
  const client = spawn(CLIENT, args, { env, stdio: ['ignore', 'pipe', 'ignore'] });
  createInterface(client.stdout).on('line', (line) => {
    if (/^(INFO|WARNING|ERROR|CRITICAL) *:/.test(line)) console.error(`ignition: ${line}`);
  });
  const [code] = (await once(client, 'close')) as [number | null];
  if (code !== 0) throw new Error(`Ignition failed in its ${stage} stage`);
}
