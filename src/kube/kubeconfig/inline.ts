import * as z from 'zod';
import { prefixErrors } from '../../util/errors.ts';
import { Base64Text, describeIssues } from '../../util/schemas.ts';
import { readYamlDocument } from '../../util/yaml.ts';
import type { Endpoint } from '../client/connections.ts';
import { proxyFromEnvironment } from '../client/proxy.ts';
import { withoutNulls } from '../objects/yaml.ts';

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

/** Parsing blocks the process for longer with each line and field. A usual kubeconfig has some 200 marks. */
const MAX_PUNCTUATION = 8192;

const IMPERSONATION_FIELDS = ['as', 'as-uid', 'as-groups', 'as-user-extra'];
const FILE_FIELDS = ['certificate-authority', 'client-certificate', 'client-key', 'tokenFile'];
const OTHER_ACCESS_FIELDS = ['exec', 'auth-provider', 'proxy-url', 'username', 'password'];
const REFUSED_FIELDS = [...IMPERSONATION_FIELDS, ...FILE_FIELDS, ...OTHER_ACCESS_FIELDS];

/** Names only well-known fields: if the space after a colon is missing, a credential becomes part of the name. */
const NOTHING_ELSE: z.core.$ZodObjectParams = {
  error(issue) {
    if (issue.code !== 'unrecognized_keys') return undefined;
    const named = issue.keys.filter((key) => REFUSED_FIELDS.includes(key));
    return `must not have ${named.join(', ') || 'a field that kubeconfigs do not know'}`;
  },
};

const Server = z
  .url({ protocol: /^https$/, error: 'must be an https URL' })
  .regex(/^[\x21-\x3f\x41-\x7e]+$/, 'must have no user, password or space');

const Cluster = z.strictObject(
  {
    server: Server,
    // Given an empty CA, TLS would trust the public authorities instead.
    'certificate-authority-data': Base64Text.refine(Boolean, 'must not be empty'),
    'tls-server-name': z
      .string()
      .regex(/^[-\w.:]*$/, 'must be a host name')
      .optional(),
    'insecure-skip-tls-verify': z.literal(false).optional(),
    'disable-compression': z.boolean().optional(),
    extensions: z.unknown().optional(),
  },
  NOTHING_ELSE,
);
const User = z.strictObject(
  {
    'client-certificate-data': Base64Text.optional(),
    'client-key-data': Base64Text.optional(),
    token: z
      .string()
      .regex(/^[\x21-\x7e]+$/, 'must be printable ASCII')
      .optional(),
    extensions: z.unknown().optional(),
  },
  NOTHING_ELSE,
);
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
  if (text.replace(/[\w+/= ]+/g, '').length > MAX_PUNCTUATION)
    throw new Error('it has too many lines or fields');
  const content = prefixErrors('it is not YAML', () => withoutNulls(readYamlDocument(text)));
  const result = Kubeconfig.safeParse(content);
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

export function inlineEndpoint({ server, token, ...tls }: InlineKubeconfig): Endpoint {
  const headers: Record<string, string> = token ? { authorization: `Bearer ${token}` } : {};
  return { server, proxy: proxyFromEnvironment(server), credentials: () => ({ tls, headers }) };
}
