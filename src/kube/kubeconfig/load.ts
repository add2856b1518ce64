// Finds the cluster that the user chose, by kubectl's rules.
import { existsSync } from 'node:fs';
import { isIPv6 } from 'node:net';
import { homedir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { systemClock } from '../../util/clock.ts';
import { prefixErrors } from '../../util/errors.ts';
import { readYamlFile } from '../../util/yaml.ts';
import type { Endpoint } from '../client/connections.ts';
import { PROXY_PROTOCOLS, proxyFromEnvironment } from '../client/proxy.ts';
import { runsInPod } from '../objects/pod.ts';
import { withoutNulls } from '../objects/yaml.ts';
import { credentialsOf } from './credentials.ts';
import { parseKubeconfig, type Access, type Kubeconfig } from './file.ts';

export interface KubeconfigChoice {
  kubeconfig?: string | undefined;
  context?: string | undefined;
}

const ACCOUNT_FOLDER = '/var/run/secrets/kubernetes.io/serviceaccount';
/** Matches a kubeconfig's content (YAML, JSON or base64) that was given in place of its path. */
const FILE_CONTENT = /\n.|^\s*\{|[^/:]{256}/;

export function loadEndpoint({ kubeconfig, context }: KubeconfigChoice, clock = systemClock): Endpoint {
  const access = choose(loadKubeconfigs(kubeconfig), context);
  const { server } = access.cluster;
  // A password in the URL must appear neither in this error nor in later ones, so it is dropped.
  const url = URL.canParse(server) ? new URL(server) : undefined;
  if (!url?.host)
    throw new Error("the kubeconfig's server is not a URL, such as https://api.example.com:6443");
  return {
    server: url.origin + url.pathname.replace(/\/$/, ''),
    proxy: proxyOf(access, url),
    credentials: credentialsOf(access, clock),
  };
}

function proxyOf({ cluster }: Access, server: URL): URL | undefined {
  const given = cluster['proxy-url'];
  // A pod's proxy is for the world outside, whether or not NO_PROXY lists its own cluster.
  if (!given) return server.origin === inClusterServer() ? undefined : proxyFromEnvironment(server.origin);
  const proxy = URL.canParse(given) ? new URL(given) : undefined;
  if (proxy && PROXY_PROTOCOLS.includes(proxy.protocol)) return proxy;
  throw new Error("the kubeconfig's proxy-url is not an http, https or socks5 URL");
}

function loadKubeconfigs(file: string | undefined): Kubeconfig[] {
  const listed = process.env.KUBECONFIG;
  // The errors below quote the path, so they would print a kubeconfig's content if that was given instead.
  if (FILE_CONTENT.test(file || listed || '')) {
    throw new Error(`${file ? '--kubeconfig' : 'KUBECONFIG'} holds the content of a file; give its path`);
  }
  if (file) return [readFile(file)];
  if (!listed) return [runsInPod() ? inCluster() : readFile(join(homedir(), '.kube', 'config'))];
  const files = listed.split(delimiter).filter((path) => existsSync(path));
  if (files.length === 0) throw new Error(`KUBECONFIG names no file that exists: ${listed}`);
  return files.map(readFile);
}

function readFile(file: string): Kubeconfig {
  const read = (): Kubeconfig => parseKubeconfig(dirname(file), withoutNulls(readYamlFile(file) ?? {}));
  return prefixErrors(`cannot read the kubeconfig ${file}`, read);
}

function inClusterServer(): string | undefined {
  const { KUBERNETES_SERVICE_HOST: host = '', KUBERNETES_SERVICE_PORT: port = '443' } = process.env;
  const server = `https://${isIPv6(host) ? `[${host}]` : host}:${port}`;
  return URL.canParse(server) ? new URL(server).origin : undefined;
}

function inCluster(): Kubeconfig {
  const server = inClusterServer();
  const name = 'in-cluster';
  return parseKubeconfig(ACCOUNT_FOLDER, {
    'current-context': name,
    contexts: [{ name, context: { cluster: name, user: name } }],
    clusters: [{ name, cluster: { server, 'certificate-authority': 'ca.crt' } }],
    users: [{ name, user: { tokenFile: 'token' } }],
  });
}

/** The first file to define a name wins. */
function choose(files: Kubeconfig[], wanted: string | undefined): Access {
  const current = wanted || files.map((file) => file['current-context']).find(Boolean);
  const contexts = files.flatMap((file) => file.contexts);
  const context = contexts.find(({ name }) => name === current)?.context;
  if (!context) {
    const known = contexts.map(({ name }) => name).join(', ') || 'none';
    throw new Error(`the kubeconfig has no context "${current ?? ''}"; it has: ${known}`);
  }

  const clusters = files.flatMap((file) => file.clusters);
  const cluster = clusters.find(({ name }) => name === context.cluster)?.cluster;
  if (!cluster)
    throw new Error(`the kubeconfig has no cluster "${context.cluster}", which its context names`);
  const user = files.flatMap((file) => file.users).find(({ name }) => name === context.user)?.user;
  if (!user && context.user)
    throw new Error(`the kubeconfig has no user "${context.user}", which its context names`);
  return { cluster, user: user ?? {} };
}
