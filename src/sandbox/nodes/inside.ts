// What the programs that run inside the sandbox's namespaces share with the code that starts them.
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import type { Socket } from 'node:net';
import { machine, networkInterfaces } from 'node:os';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import * as z from 'zod';
import { packagePath } from '../../util/package-files.ts';
import { StringMap } from '../../util/schemas.ts';

/** The folders of the unpacked Debian packages, and of the kubelet's conda environment. */
const Image = z.object({ debian: z.string(), kubernetes: z.string() });
export type Image = z.infer<typeof Image>;

/** All that a node is given: an image, a disk, and what a cloud tells a machine about itself. */
export const Boot = z.object({
  image: Image,
  disk: z.string(),
  userData: z.string(),
  nodeName: z.hostname(),
  providerID: z.string().regex(/^\S+$/),
  address: z.ipv4(),
  cpus: z.int().positive(),
  labels: StringMap,
});
export type Boot = z.infer<typeof Boot>;

/** The steps of a boot. A node prints each on its standard output as it begins. */
export const STEPS = ['network', 'ignition', 'kubelet'] as const;
export type Step = (typeof STEPS)[number];

export const CONTROL_SOCKET = 'gateway.sock';

export function commandFor(part: 'gateway' | 'node'): string[] {
  return [process.execPath, packagePath('dist/autoprovision.js'), 'sandbox', `--inside=${part}`];
}

/** Finds the unpacked programs and their libraries first. Nothing of the user's environment is passed on. */
export function imageEnvironment(debian: string): { PATH: string; LD_LIBRARY_PATH: string } {
  const programs = ['/usr/sbin', '/usr/bin', '/sbin', '/bin'];
  const libraries = ['usr/lib', 'lib'].map((folder) => join(debian, folder, `${machine()}-linux-gnu`));
  return {
    PATH: [...programs.map((folder) => join(debian, folder)), ...programs].join(':'),
    LD_LIBRARY_PATH: libraries.join(':'),
  };
}

/** Keeps a part that was started by hand from touching the host. A new network namespace has no address. */
export function requireOwnNamespaces({ asInit }: { asInit: boolean }): void {
  const oneUser = /^\s*0\s+\d+\s+1\s*$/.test(readFileSync('/proc/self/uid_map', 'utf8'));
  if (!oneUser || Object.keys(networkInterfaces()).length > 0 || (asInit && process.pid !== 1)) {
    throw new Error('this runs only in the namespaces that the sandbox makes for it');
  }
}

export function execute(command: string, ...args: string[]): void {
  execFileSync(command, args, { stdio: ['ignore', 'ignore', 'pipe'] });
}

/** Carries bytes both ways, until either side closes. */
export function splice(client: Duplex, server: Socket): void {
  client.on('error', () => server.destroy()).on('close', () => server.destroySoon());
  server.on('error', () => client.destroy());
  client.pipe(server).pipe(client);
}
