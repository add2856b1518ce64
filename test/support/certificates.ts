// Certificates of any shape, including those that the sandbox's own authority would not issue.
import 'reflect-metadata';
import { createPublicKey, generateKeyPairSync, type KeyObject } from 'node:crypto';
import { isIP } from 'node:net';
import * as x509 from '@peculiar/x509';

export interface Issued {
  name: string;
  cert: string;
  /** As PKCS #8. */
  key: string;
  privateKey: KeyObject;
}

export interface CertificateOptions {
  /** Without one, it signs itself. Whichever signs must have a P-256 key. */
  issuer?: Issued;
  isAuthority?: boolean;
  hosts?: string[];
  keyType?: keyof typeof KEY_TYPES;
  /** The key of an earlier certificate, to renew that one. */
  renews?: Issued;
  isExpired?: boolean;
  extensions?: x509.Extension[];
}

const DAY_MS = 24 * 3600_000;
const SIGNING = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
const KEY_TYPES = {
  'P-256': () => generateKeyPairSync('ec', { namedCurve: 'P-256' }),
  'P-384': () => generateKeyPairSync('ec', { namedCurve: 'P-384' }),
  'P-521': () => generateKeyPairSync('ec', { namedCurve: 'P-521' }),
  RSA: () => generateKeyPairSync('rsa', { modulusLength: 2048 }),
  Ed25519: () => generateKeyPairSync('ed25519'),
};

export async function issue(name: string, options: CertificateOptions = {}): Promise<Issued> {
  const { issuer, isAuthority = false, hosts = [], keyType = 'P-256', renews, extensions = [] } = options;
  const privateKey = renews?.privateKey ?? KEY_TYPES[keyType]().privateKey;
  const signer = (issuer?.privateKey ?? privateKey).export({ type: 'pkcs8', format: 'der' });
  const names = hosts.map((value): x509.JsonGeneralName => ({ type: isIP(value) ? 'ip' : 'dns', value }));
  const certificate = await x509.X509CertificateGenerator.create({
    subject: [{ CN: [name] }],
    issuer: [{ CN: [issuer?.name ?? name] }],
    publicKey: createPublicKey(privateKey).export({ type: 'spki', format: 'der' }),
    signingKey: await crypto.subtle.importKey('pkcs8', signer, SIGNING, false, ['sign']),
    signingAlgorithm: SIGNING,
    notBefore: new Date(Date.now() - 2 * DAY_MS),
    notAfter: new Date(Date.now() + (options.isExpired ? -DAY_MS : DAY_MS)),
    extensions: [
      new x509.BasicConstraintsExtension(isAuthority, undefined, true),
      ...(names.length > 0 ? [new x509.SubjectAlternativeNameExtension(names)] : []),
      ...extensions,
    ],
  });
  const key = privateKey.export({ type: 'pkcs8', format: 'pem' }).toString();
  return { name, cert: `${certificate.toString('pem')}\n`, key, privateKey };
}
