import { readFile } from 'node:fs/promises';
import { rootCertificates } from 'node:tls';

/** Where Debian, Red Hat, SUSE and Alpine keep the CAs that the system trusts. */
const BUNDLES = [
  '/etc/ssl/certs/ca-certificates.crt',
  '/etc/pki/tls/certs/ca-bundle.crt',
  '/etc/ssl/ca-bundle.pem',
  '/etc/ssl/cert.pem',
];

/** For a kubeconfig that names no CA. kubectl then trusts the system's, while Node knows only its own list. */
export async function systemAuthorities(): Promise<string> {
  const { SSL_CERT_FILE, NODE_EXTRA_CA_CERTS } = process.env;
  const files = [...(SSL_CERT_FILE ? [SSL_CERT_FILE] : BUNDLES), NODE_EXTRA_CA_CERTS ?? ''];
  const bundles = await Promise.all(files.map((file) => readFile(file, 'utf8').catch(() => '')));
  return [...new Set(bundles), ...rootCertificates].join('\n');
}
