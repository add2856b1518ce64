import { dirname } from 'node:path';
import { messageOf } from '../../util/errors.ts';
import { run } from '../servers/processes.ts';
import { condaEnvironment, debianPackages } from '../servers/tools.ts';
import { imageEnvironment, type Image } from './inside.ts';

const KUBELET_PACKAGE = 'kubernetes-node=1.34.3';
const PROGRAMS = ['containerd', 'runc', 'iproute2', 'ignition'];
const LIBRARIES = ['libbpf1', 'libbsd0', 'libcap2', 'libelf1', 'libmd0', 'libmnl0', 'libseccomp2'];

/** Checks that this machine can run container nodes, and unpacks their programs, once per user. */
export async function ensureImage(): Promise<Image> {
  if (process.platform !== 'linux') throw new Error('container nodes run only on Linux');
  // Nested, as a node is inside the network's namespaces.
  const outer = ['--user', '--map-root-user', '--net'];
  const inner = [...outer, '--mount', '--pid', '--fork', '--mount-proc'];
  await need(
    "util-linux's unshare and nsenter, and a kernel that lets this user create user, network, mount and PID namespaces",
    run('unshare', [...outer, 'unshare', ...inner, 'nsenter', '--version']),
  );
  const [debian, bin] = await Promise.all([
    need(`Debian 12's ${PROGRAMS.join(', ')}, which apt-get and dpkg-deb unpack`, unpackDebian()),
    need('a kubelet', condaEnvironment([KUBELET_PACKAGE])),
  ]);
  return { debian, kubernetes: dirname(bin) };
}

async function unpackDebian(): Promise<string> {
  const debian = await debianPackages('container-node', [...PROGRAMS, ...LIBRARIES]);
  await run('ip', ['-Version'], { env: imageEnvironment(debian) });
  return debian;
}

async function need<T>(what: string, attempt: Promise<T>): Promise<T> {
  try {
    return await attempt;
  } catch (error) {
    throw new Error(`container nodes need ${what}: ${messageOf(error)}`, { cause: error });
  }
}
