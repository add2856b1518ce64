import { existsSync, readFileSync } from 'node:fs';
import type { RequestOptions } from 'node:https';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import { KubeConfig } from '@kubernetes/client-node/dist/config.js';
import * as z from 'zod';
import type { Credentials, Endpoint } from './connections.ts';
import { messageOf } from './errors.ts';
import { StringMap } from './objects.ts';
import { runsInPod } from './pod.ts';

export interface KubeconfigChoice {
  kubeconfig?: string | undefined;
  context?: string | undefined;
}

const REUSE_CREDENTIALS_MS = 30_000;

const Pem = z.union([z.string(), z.instanceof(Buffer)]).optional();
const Authenticated = z.object({
  ca: Pem,
  cert: Pem,
  key: Pem,
  servername: z.string().optional(),
  rejectUnauthorized: z.boolean().optional(),
  headers: StringMap.default({}),
});

/** The cluster that the user chose, by kubectl's rules. The user's own kubeconfig is trusted to run plugins. */
export function loadEndpoint(choice: KubeconfigChoice): Endpoint {
  const config = loadKubeconfig(choice.kubeconfig);
  if (choice.context) config.setCurrentContext(choice.context);
  const cluster = config.getCurrentCluster();
  if (!cluster) {
    const context = config.getContextObject(config.currentContext);
    if (context)
      throw new Error(`the kubeconfig has no cluster "${context.cluster}", which its context names`);
    const known = config.contexts.map((context) => context.name).join(', ') || 'none';
    throw new Error(`the kubeconfig has no context "${config.currentContext}"; it has: ${known}`);
  }

  // The library reads certificate files on every call, which is too slow for each request.
  let latest: { credentials: Promise<Credentials>; at: number } | undefined;
  return {
    server: cluster.server,
    credentials() {
      if (!latest || Date.now() - latest.at > REUSE_CREDENTIALS_MS) {
        latest = { credentials: authenticate(config), at: Date.now() };
      }
      return latest.credentials;
    },
  };
}

async function authenticate(config: KubeConfig): Promise<Credentials> {
  const options: RequestOptions = {};
  await config.applyToHTTPSOptions(options);
  const { headers, ...tls } = Authenticated.parse(options);
  return { headers, tls };
}

function loadKubeconfig(file: string | undefined): KubeConfig {
  if (file) return readFiles([file]);
  const listed = process.env.KUBECONFIG;
  if (listed) {
    const files = listed.split(delimiter).filter((path) => existsSync(path));
    if (files.length === 0) throw new Error(`KUBECONFIG names no file that exists: ${listed}`);
    return readFiles(files);
  }
  if (!runsInPod()) return readFiles([join(homedir(), '.kube', 'config')]);
  const config = new KubeConfig();
  config.loadFromCluster();
  return config;
}

/** The first file to define a name wins. The library's own merge throws on a repeated name. */
function readFiles(files: string[]): KubeConfig {
  const parts = files.map(readFile);
  const merged = new KubeConfig();
  merged.loadFromOptions({
    clusters: parts.flatMap((part) => part.clusters),
    users: parts.flatMap((part) => part.users),
    contexts: parts.flatMap((part) => part.contexts),
    currentContext: parts.find((part) => part.currentContext)?.currentContext ?? '',
  });
  return merged;
}

function readFile(file: string): KubeConfig {
  const config = new KubeConfig();
  try {
    // kubectl reads an empty file as an empty kubeconfig.
    if (readFileSync(file, 'utf8').trim() === '') config.loadFromString('{}');
    else config.loadFromFile(file);
  } catch (error) {
    // Later lines of a YAML error quote the file, which holds credentials.
    const [cause] = messageOf(error).split('\n');
    throw new Error(`cannot read the kubeconfig ${file}: ${cause}`, { cause: error });
  }
  return config;
}
