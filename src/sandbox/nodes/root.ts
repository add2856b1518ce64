import { existsSync, lstatSync, mkdirSync, readFileSync, readlinkSync, realpathSync } from 'node:fs';
import { rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { replaceFile } from '../state/records.ts';
import { execute, type Boot, type Image } from './inside.ts';

/** Where a node finds its image. */
export const MOUNTED_IMAGE: Image = { debian: '/opt/debian', kubernetes: '/opt/kubernetes' };

const SYSTEM_FOLDERS = ['/usr', '/bin', '/sbin', '/lib', '/lib64'];
const DEVICES = ['/dev/null', '/dev/zero', '/dev/random', '/dev/urandom'];

/**
 * Makes the disk this mount namespace's root, and the only place where a write lasts. When the sandbox runs as
 * root, a node's root is the host's too, so only read-only mounts keep a kubelet from sysctls and cgroups.
 */
export function enterRoot({ disk, image, cpus }: Boot): void {
  mkdirSync(disk, { recursive: true, mode: 0o700 });
  const root = realpathSync(disk);
  const folder = (path: string): string => {
    mkdirSync(join(root, path), { recursive: true });
    return join(root, path);
  };
  const lend = (source: string, path = source): void => bindReadOnly(source, folder(path));

  execute('mount', '--bind', root, root);
  for (const path of ['/dev', '/run', '/sys', '/tmp']) {
    // By default it would be sticky, and `>/dev/null` then fails for any user but the device's owner.
    execute('mount', '-t', 'tmpfs', '-o', 'mode=755', 'tmpfs', folder(path));
  }
  execute('mount', '-t', 'proc', '-o', 'ro,nosuid,nodev,noexec', 'proc', folder('/proc'));
  for (const device of DEVICES) {
    writeFileSync(join(root, device), '');
    execute('mount', '--bind', device, join(root, device));
  }
  for (const path of SYSTEM_FOLDERS.filter((candidate) => existsSync(candidate))) {
    if (lstatSync(path).isSymbolicLink()) {
      rmSync(join(root, path), { force: true });
      symlinkSync(readlinkSync(path), join(root, path));
    } else {
      lend(path);
    }
  }
  lend(image.debian, MOUNTED_IMAGE.debian);
  lend(image.kubernetes, MOUNTED_IMAGE.kubernetes);
  lend('/sys/fs/cgroup');
  describeCpus(join(root, 'sys/devices/system/cpu'), cpus);

  execute('pivot_root', root, folder('/run/host'));
  process.chdir('/');
  execute('umount', '--lazy', '/run/host');
}

/** `ro` applies to one mount alone, so each one below the target is set by itself. */
function bindReadOnly(source: string, target: string): void {
  execute('mount', '--rbind', source, target);
  const below = mountPoints().filter((path) => `${path}/`.startsWith(`${target}/`));
  if (below.length === 0) throw new Error(`cannot find the mount at ${target}, to make it read-only`);
  for (const path of below) execute('mount', '-o', 'remount,bind,ro', path);
}

function mountPoints(): string[] {
  const unescape = (_: string, octal: string): string => String.fromCharCode(parseInt(octal, 8));
  return readFileSync('/proc/self/mountinfo', 'utf8')
    .split('\n')
    .map((line) => (line.split(' ')[4] ?? '').replace(/\\([0-7]{3})/g, unescape));
}

/** The kubelet must report the instance type's CPUs, or Karpenter launches node after node for one large pod. */
function describeCpus(folder: string, cpus: number): void {
  replaceFile(join(folder, 'online'), `0-${cpus - 1}\n`);
  for (let cpu = 0; cpu < cpus; cpu += 1) {
    replaceFile(join(folder, `cpu${cpu}/topology/core_id`), `${cpu}\n`);
    replaceFile(join(folder, `cpu${cpu}/topology/physical_package_id`), '0\n');
  }
}
