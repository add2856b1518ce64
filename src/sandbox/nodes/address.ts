import { existsSync, readdirSync, readFileSync, readlinkSync, rmSync } from 'node:fs';
import { basename, join } from 'node:path';
import { replaceFile } from '../state/records.ts';

/** Every file of a node that holds its address. */
export const ADDRESS_FILES = { hosts: '/etc/hosts', kubeletFlags: '/etc/kubernetes/kubelet.flags' };
export const KUBELET_PKI = '/var/lib/kubelet/pki';
const CURRENT_CERTIFICATE = 'kubelet-server-current.pem';

/** Each address that those files may hold, one per line. It has several only while a change is unfinished. */
const JOURNAL = '/var/lib/node/addresses';

/** Replaces whole IPv4 addresses only: 10.0.0.1 is not a part of 10.0.0.12 or of 110.0.0.1. */
export function replaceAddresses(text: string, old: string[], address: string): string {
  return text.replace(/(?<!\d)\d+(\.\d+)+/g, (found) => (old.includes(found) ? address : found));
}

/**
 * The writes that bring the files under `root` to this address, in order. They may be cut short anywhere:
 * the journal gains the new address first and loses the old ones last, so the next start knows what to look for.
 */
export function addressChange(root: string, address: string): (() => void)[] {
  const journal = join(root, JOURNAL);
  const known = existsSync(journal) ? readFileSync(journal, 'utf8').split('\n') : [];
  const old = known.filter((entry) => entry !== address);
  const settle = (): void => replaceFile(journal, address);
  if (old.length === 0) return [settle];

  const files = Object.values(ADDRESS_FILES)
    .map((file) => join(root, file))
    .filter((path) => existsSync(path));
  return [
    () => replaceFile(journal, [...old, address].join('\n')),
    ...files.map(
      (path) => () => replaceFile(path, replaceAddresses(readFileSync(path, 'utf8'), old, address)),
    ),
    settle,
  ];
}

/**
 * The serving certificate holds the address too, and the kubelet replaces it once its Node shows the new one.
 * It must stay until then: a kubelet without one at once asks for the address that its Node still shows, the old.
 */
export function removeSupersededCertificates(pki: string): void {
  const names = readdirSync(pki).filter((name) => name.startsWith('kubelet-server-'));
  if (!names.includes(CURRENT_CERTIFICATE)) return;
  const current = basename(readlinkSync(join(pki, CURRENT_CERTIFICATE)));
  // They are named by time, and a later one is about to become the current one.
  for (const name of names) if (name < current) rmSync(join(pki, name));
}
