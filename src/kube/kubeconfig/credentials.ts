import { readFile } from 'node:fs/promises';
import type { RequestOptions } from 'node:https';
import type { KubeConfig } from '@kubernetes/client-node/dist/config.js';
import * as z from 'zod';
import type { Clock } from '../../util/clock.ts';
import { messageOf } from '../../util/errors.ts';
import { base64 } from '../../util/schemas.ts';
import type { Credentials } from '../client/connections.ts';
import type { Access, User } from './file.ts';
import { systemAuthorities } from './system-authorities.ts';

/** Credentials are reused this long, because reading files or running a plugin for each request is too slow. */
const REUSE_MS = 30_000;

const FileError = z.object({ code: z.string() });
const FromPlugin = z.object({
  cert: z.string().optional(),
  key: z.string().optional(),
  headers: z.object({ Authorization: z.string().optional() }).default({}),
});
type Plugin = () => Promise<z.infer<typeof FromPlugin>>;

export function credentialsOf(access: Access, clock: Clock): () => Promise<Credentials> {
  const plugin = access.user.exec || access.user['auth-provider'] ? pluginOf(access.user) : undefined;
  let latest: { credentials: Promise<Credentials>; at: number } | undefined;
  return () => {
    if (!latest || clock.now() - latest.at > REUSE_MS) {
      latest = { credentials: authenticate(access, plugin), at: clock.now() };
      // A failure is not cached, or it would block renewals for longer than a Lease lasts.
      latest.credentials.catch(() => (latest = undefined));
    }
    return latest.credentials;
  };
}

async function authenticate({ cluster, user }: Access, plugin: Plugin | undefined): Promise<Credentials> {
  // As with kubectl, no credential travels in the clear.
  if (/^http:/i.test(cluster.server)) return { tls: {}, headers: impersonation(user) };
  const issued = await plugin?.();
  const token = (await contentOf(user, 'tokenFile', user.token))?.trim();
  const authorization = token ? `Bearer ${token}` : (issued?.headers.Authorization ?? basicLogin(user));
  const ca = await contentOf(cluster, 'certificate-authority', cluster['certificate-authority-data']);
  return {
    tls: {
      ca: ca ?? (await systemAuthorities()),
      cert: issued?.cert ?? (await contentOf(user, 'client-certificate', user['client-certificate-data'])),
      key: issued?.key ?? (await contentOf(user, 'client-key', user['client-key-data'])),
      servername: cluster['tls-server-name'],
      // An option that is present but undefined would replace Node's default.
      ...(cluster['insecure-skip-tls-verify'] && { rejectUnauthorized: false }),
    },
    headers: { ...(authorization && { authorization }), ...impersonation(user) },
  };
}

function basicLogin({ username, password = '' }: User): string | undefined {
  return username && `Basic ${base64(`${username}:${password}`)}`;
}

function impersonation({ as: name, 'as-uid': uid, 'as-groups': groups }: User): Credentials['headers'] {
  return {
    ...(name && { 'impersonate-user': name }),
    ...(uid && { 'impersonate-uid': uid }),
    ...(groups && { 'impersonate-group': groups }),
  };
}

/** The content of the file that the field names, or else the inline value. */
async function contentOf<Field extends string>(
  entry: Partial<Record<NoInfer<Field>, string>>,
  field: Field,
  inline?: string,
): Promise<string | undefined> {
  const file = entry[field];
  if (!file) return inline || undefined;
  return readFile(file, 'utf8').catch((error: unknown) => {
    // Node's message quotes the path, which may be a credential that was put into the wrong field.
    const { code } = FileError.parse(error);
    throw new Error(`cannot read the file that the kubeconfig's ${field} names: ${code}`);
  });
}

/** Runs an `exec` or `auth-provider` entry. The library is large, so it is loaded only when there is one. */
function pluginOf({ exec, 'auth-provider': authProvider }: User): Plugin {
  // The KubeConfig is reused, because it caches what the plugin issued until that expires.
  let config: KubeConfig | undefined;
  return async () => {
    if (!config) {
      config = new (await import('@kubernetes/client-node/dist/config.js')).KubeConfig();
      const cluster = { name: 'unused', server: '', skipTLSVerify: false };
      config.loadFromClusterAndUser(cluster, { name: 'user', exec, authProvider });
    }
    try {
      const options: RequestOptions = {};
      await config.applyToHTTPSOptions(options);
      return FromPlugin.parse(options);
    } catch (error) {
      // JSON.parse quotes the output, which may be a credential.
      const cause = error instanceof SyntaxError ? 'its output is not JSON' : messageOf(error);
      throw new Error(`the kubeconfig's credential plugin failed: ${cause}`, { cause: error });
    }
  };
}
