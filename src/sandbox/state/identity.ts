import { generateKeyPairSync, randomUUID } from 'node:crypto';
import * as z from 'zod';
import { Authority } from '../servers/pki.ts';
import { freePort } from '../servers/processes.ts';
import type { Records } from './records.ts';

const KeyPair = z.object({ cert: z.string(), key: z.string() });
const Tokens = z.object({ id: z.uuid(), tokenKey: z.string() });

/** What makes a cluster the same one after a restart. */
export interface ClusterIdentity {
  /** Names its part of etcd, and the issuer of its tokens. */
  id: string;
  /** Signs service account tokens. PEM. */
  tokenKey: string;
  authority: Authority;
}

export async function keptIdentity(records: Records, name: string): Promise<ClusterIdentity> {
  let tokens = records.read('tokens', Tokens);
  if (!tokens) {
    const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
    tokens = { id: randomUUID(), tokenKey: privateKey.export({ type: 'sec1', format: 'pem' }).toString() };
    records.write('tokens', tokens);
  }
  return { ...tokens, authority: await keptAuthority(records, `${name}-ca`) };
}

export async function keptAuthority(records: Records, name: string): Promise<Authority> {
  const kept = records.read('authority', KeyPair);
  if (kept) return Authority.load(kept);
  const authority = await Authority.create(name);
  records.write('authority', { cert: authority.cert, key: authority.key });
  return authority;
}

/** The port of last time if it is free, so that copies of a kubeconfig go on working. Otherwise a new one. */
export async function keptPort(records: Records, host?: string): Promise<number> {
  const port = await freePort({ host, preferred: records.read('port', z.int().min(1).max(65_535)) });
  records.write('port', port);
  return port;
}
