// The user's own kubeconfig, which is trusted to name files and to run plugins.
import { resolve } from 'node:path';
import * as z from 'zod';
import { Base64Text } from '../../util/schemas.ts';

const Text = z.string().optional();
// A name such as 2024 is a number in YAML.
const Name = z.union([z.string(), z.number().transform(String)]);

const Cluster = z.object({
  server: z.string().default(''),
  'certificate-authority': Text,
  'certificate-authority-data': Base64Text.optional(),
  'tls-server-name': Text,
  'proxy-url': Text,
  'insecure-skip-tls-verify': z.boolean().optional(),
});

const User = z.object({
  'client-certificate': Text,
  'client-certificate-data': Base64Text.optional(),
  'client-key': Text,
  'client-key-data': Base64Text.optional(),
  token: Text,
  tokenFile: Text,
  username: Text,
  password: Text,
  as: Text,
  'as-uid': Text,
  'as-groups': z.array(z.string()).optional(),
  exec: z.looseObject({ command: z.string() }).optional(),
  'auth-provider': z.looseObject({}).optional(),
});
export type User = z.infer<typeof User>;

const Context = z.object({ cluster: Name.default(''), user: Name.default('') });

const Kubeconfig = z.object({
  'current-context': Name.default(''),
  contexts: z.array(z.object({ name: Name, context: Context.prefault({}) })).default([]),
  clusters: z.array(z.object({ name: Name, cluster: Cluster.prefault({}) })).default([]),
  users: z.array(z.object({ name: Name, user: User.prefault({}) })).default([]),
});
export type Kubeconfig = z.infer<typeof Kubeconfig>;

/** The cluster and the user that one context names. */
export interface Access {
  cluster: z.infer<typeof Cluster>;
  user: User;
}

/** Relative paths in a kubeconfig are resolved against the folder that it is in. */
export function parseKubeconfig(folder: string, content: unknown): Kubeconfig {
  const config = Kubeconfig.parse(content);
  for (const { cluster } of config.clusters) {
    cluster['certificate-authority'] &&= resolve(folder, cluster['certificate-authority']);
  }
  for (const { user } of config.users) {
    for (const field of ['client-certificate', 'client-key', 'tokenFile'] as const) {
      user[field] &&= resolve(folder, user[field]);
    }
    if (user.exec?.command.includes('/')) user.exec.command = resolve(folder, user.exec.command);
  }
  return config;
}
