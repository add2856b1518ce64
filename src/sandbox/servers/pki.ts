import 'reflect-metadata';
import { KeyObject } from 'node:crypto';
import { isIP } from 'node:net';
import * as x509 from '@peculiar/x509';

/** A certificate and its private key, as PEM. */
export interface KeyPair {
  cert: string;
  key: string;
}

export interface CsrOptions {
  /** A distinguished name, such as `O=system:nodes, CN=system:node:a`, or its parts. */
  subject: string | x509.JsonName;
  dnsNames?: string[];
  ipAddresses?: string[];
  emails?: string[];
  uris?: string[];
  keyType?: keyof typeof ALGORITHMS;
  /** Added after the SAN extension. */
  extensions?: x509.Extension[];
}

const ALGORITHMS = {
  ecdsa: { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' },
  rsa: {
    name: 'RSASSA-PKCS1-v1_5',
    hash: 'SHA-256',
    modulusLength: 2048,
    publicExponent: new Uint8Array([1, 0, 1]),
  },
};
const DAY_MS = 24 * 60 * 60 * 1000;

function generateKeys(type: keyof typeof ALGORITHMS = 'ecdsa'): Promise<CryptoKeyPair> {
  return crypto.subtle.generateKey(ALGORITHMS[type], true, ['sign', 'verify']);
}

function privatePem({ privateKey }: Pick<CryptoKeyPair, 'privateKey'>): string {
  return KeyObject.from(privateKey).export({ type: 'pkcs8', format: 'pem' }).toString();
}

function validity(): { notBefore: Date; notAfter: Date } {
  return { notBefore: new Date(Date.now() - DAY_MS), notAfter: new Date(Date.now() + 365 * DAY_MS) };
}

function alternativeNames(names: x509.JsonGeneralName[]): x509.Extension[] {
  return names.length > 0 ? [new x509.SubjectAlternativeNameExtension(names)] : [];
}

/** A signed PKCS #10 request and its new private key, as PEM. */
export async function buildCsr(options: CsrOptions): Promise<{ pem: string; key: string }> {
  const { subject, dnsNames = [], ipAddresses = [], emails = [], uris = [], keyType = 'ecdsa' } = options;
  const keys = await generateKeys(keyType);
  const names = alternativeNames([
    ...dnsNames.map((value) => ({ type: 'dns' as const, value })),
    ...ipAddresses.map((value) => ({ type: 'ip' as const, value })),
    ...emails.map((value) => ({ type: 'email' as const, value })),
    ...uris.map((value) => ({ type: 'url' as const, value })),
  ]);
  const request = await x509.Pkcs10CertificateRequestGenerator.create({
    name: subject,
    keys,
    signingAlgorithm: ALGORITHMS[keyType],
    extensions: [...names, ...(options.extensions ?? [])],
  });
  return { pem: `${request.toString('pem')}\n`, key: privatePem(keys) };
}

export class Authority implements KeyPair {
  readonly cert: string;
  readonly key: string;
  readonly #subject: string;
  readonly #signingKey: CryptoKey;

  private constructor(certificate: x509.X509Certificate, keys: Pick<CryptoKeyPair, 'privateKey'>) {
    this.cert = `${certificate.toString('pem')}\n`;
    this.key = privatePem(keys);
    this.#subject = certificate.subject;
    this.#signingKey = keys.privateKey;
  }

  static async create(name: string): Promise<Authority> {
    const keys = await generateKeys();
    const certificate = await x509.X509CertificateGenerator.createSelfSigned({
      name: [{ CN: [name] }],
      keys,
      signingAlgorithm: ALGORITHMS.ecdsa,
      ...validity(),
      extensions: [
        new x509.BasicConstraintsExtension(true, undefined, true),
        new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
      ],
    });
    return new Authority(certificate, keys);
  }

  static async load({ cert, key }: KeyPair): Promise<Authority> {
    const der = x509.PemConverter.decodeFirst(key);
    const privateKey = await crypto.subtle.importKey('pkcs8', der, ALGORITHMS.ecdsa, true, ['sign']);
    return new Authority(new x509.X509Certificate(cert), { privateKey });
  }

  issueClient(user: string, groups: string[] = []): Promise<KeyPair> {
    const subject = [...groups.map((group) => ({ O: [group] })), { CN: [user] }];
    return this.#issue(subject, [new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.clientAuth])]);
  }

  /** For loopback, and any further hosts. */
  issueServer(hosts: string[] = []): Promise<KeyPair> {
    const names = [...new Set(['127.0.0.1', 'localhost', ...hosts])];
    return this.#issue(
      [{ CN: ['localhost'] }],
      [
        new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
        ...alternativeNames(names.map((value) => ({ type: isIP(value) ? 'ip' : 'dns', value }))),
      ],
    );
  }

  async #issue(subject: x509.JsonName, extensions: x509.Extension[]): Promise<KeyPair> {
    const keys = await generateKeys();
    const certificate = await x509.X509CertificateGenerator.create({
      subject,
      issuer: this.#subject,
      publicKey: keys.publicKey,
      signingKey: this.#signingKey,
      signingAlgorithm: ALGORITHMS.ecdsa,
      ...validity(),
      extensions,
    });
    return { cert: `${certificate.toString('pem')}\n`, key: privatePem(keys) };
  }
}
