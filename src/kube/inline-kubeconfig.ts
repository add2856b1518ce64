import { parseAllDocuments, type Document } from 'yaml';
import * as z from 'zod';
import type { Endpoint } from './connections.ts';
import { Base64Text, describeIssues } from './objects.ts';

/** All that we take from a kubeconfig that someone else wrote. */
export interface InlineKubeconfig {
  server: string;
  ca: string;
  servername?: string | undefined;
  cert?: string | undefined;
  key?: string | undefined;
  token?: string | undefined;
}

const MAX_BYTES = 256 * 1024;

// Strict, so that exec, auth-provider, proxy-url and file paths are refused by name.
const Cluster = z.strictObject({
  server: z.url({ protocol: /^https$/, error: 'must be an https URL' }),
  // Given an empty one, TLS would trust the public authorities instead.
  'certificate-authority-data': Base64Text.refine(Boolean, 'must not be empty'),
  'tls-server-name': z.string().optional(),
  'insecure-skip-tls-verify': z.literal(false).optional(),
  'disable-compression': z.boolean().optional(),
  extensions: z.unknown().optional(),
});
const User = z.strictObject({
  'client-certificate-data': Base64Text.optional(),
  'client-key-data': Base64Text.optional(),
  token: z
    .string()
    .regex(/^[\x21-\x7e]+$/, 'must be printable ASCII')
    .optional(),
  extensions: z.unknown().optional(),
});
const Kubeconfig = z.object({
  'current-context': z.string(),
  contexts: z.array(
    z.object({ name: z.string(), context: z.object({ cluster: z.string(), user: z.string() }) }),
  ),
  clusters: z.array(z.object({ name: z.string(), cluster: Cluster })),
  users: z.array(z.object({ name: z.string(), user: User })),
});

/** Reads an untrusted kubeconfig: an https server with inline credentials, and nothing else. */
export function parseInlineKubeconfig(text: string): InlineKubeconfig {
  if (text.length > MAX_BYTES) throw new Error(`it is larger than ${MAX_BYTES} bytes`);
  const documents = parseAllDocuments(text);
  const syntaxError = documents.flatMap((document) => document.errors)[0];
  if (syntaxError)
    throw new Error(`it is not YAML: ${syntaxError.code} on line ${syntaxError.linePos?.[0].line}`);

  const result = Kubeconfig.safeParse(documents.map(contentOf).find(Boolean));
  if (!result.success) throw new Error(describeIssues(result.error));
  const config = result.data;
  const context = config.contexts.find(({ name }) => name === config['current-context'])?.context;
  const cluster = config.clusters.find(({ name }) => name === context?.cluster)?.cluster;
  const user = config.users.find(({ name }) => name === context?.user)?.user;
  if (!cluster || !user) throw new Error('its current context lacks a cluster or a user');
  return {
    server: cluster.server,
    ca: cluster['certificate-authority-data'],
    servername: cluster['tls-server-name'],
    cert: user['client-certificate-data'],
    key: user['client-key-data'],
    token: user.token,
  };
}

function contentOf(document: Document): unknown {
  try {
    return document.toJS();
  } catch {
    // The library's error quotes the alias, which may be a credential that starts with an asterisk.
    throw new Error('it is not YAML: an alias cannot be resolved');
  }
}

export function inlineEndpoint({ server, token, ...tls }: InlineKubeconfig): Endpoint {
  const headers: Record<string, string> = token ? { authorization: `Bearer ${token}` } : {};
  return { server, credentials: () => ({ tls, headers }) };
}
