// How a node registers, for userdata that runs `kubeadm join`.
import { posix } from 'node:path';
import { isMap, isScalar, isSeq, parseAllDocuments, type Document, type YAMLSeq } from 'yaml';
import * as z from 'zod';
import type { UserData } from '../contracts/userdata.ts';
import { canonicalJson } from '../util/json.ts';
import { checked, checkYamlSize, UserDataError } from './errors.ts';

/** Where Cluster API puts the JoinConfiguration. */
export const JOIN_FILES = {
  'cloud-init': '/run/kubeadm/kubeadm-join-config.yaml',
  ignition: '/etc/kubeadm.yml',
};
/** Runs the join, under Ignition. */
export const JOIN_UNIT = 'kubeadm.service';

const PATCH_FOLDER = '/etc/kubernetes/patches';
const TOKEN = ['discovery', 'bootstrapToken', 'token'];
const TLS_TOKEN = ['discovery', 'tlsBootstrapToken'];
const NAME = ['nodeRegistration', 'name'];
const TAINTS = ['nodeRegistration', 'taints'];
const ARGS = ['nodeRegistration', 'kubeletExtraArgs'];

// Kubernetes's label syntax has no character that is special to jinja, YAML, systemd or a shell.
const WORD = '[A-Za-z0-9]([-\\w.]{0,61}[A-Za-z0-9])?';
const Key = z
  .string()
  .regex(new RegExp(`^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?${WORD}$`), 'not a label key');
const Value = z.string().regex(new RegExp(`^(${WORD})?$`), 'not a label value');

/** A list from kubeadm's v1beta4, and a map before that. */
const Flags = z
  .union([
    z
      .array(z.object({ name: z.string(), value: z.unknown() }))
      .transform((list) => list.map(({ name, value }) => [name, value] as const)),
    z.record(z.string(), z.unknown()).transform((map) => Object.entries(map)),
  ])
  .transform((pairs) => pairs.map(([name, value]) => [name, String(value)] as const))
  .catch([]);

const Registration = z.strictObject({
  labels: z.record(Key, Value).optional(),
  /** Each replaces a taint of the same key and effect. */
  taints: z
    .array(
      z.strictObject({
        key: Key,
        value: Value.optional(),
        effect: z.enum(['NoSchedule', 'PreferNoSchedule', 'NoExecute']),
      }),
    )
    .optional(),
  /** Keys of taints to take out. */
  withoutTaints: z.array(z.string()).optional(),
  /** Fields of a KubeletConfiguration, merged over the cluster's. Each call's `name` is one patch file. */
  kubelet: z
    .strictObject({ name: z.string().regex(/^[a-z0-9-]+$/), config: z.record(z.string(), z.unknown()) })
    .optional(),
  token: z
    .string()
    .regex(/^[a-z0-9]{6}\.[a-z0-9]{16}$/, 'not a bootstrap token')
    .optional(),
  /** These two apply only if the userdata sets none. They may contain jinja, so never take them from a tenant. */
  defaultName: z.string().optional(),
  defaultProviderID: z.string().optional(),
});
export type Registration = z.infer<typeof Registration>;

/** Changes the JoinConfiguration in place, so that what it does not touch keeps its quoting and its jinja. */
export function register(userData: UserData, registration: Registration): UserData {
  const change = checked('registration', Registration, registration);
  const { labels = {}, kubelet, token, defaultName, defaultProviderID } = change;
  const { documents, join, isTemplate } = readJoin(userData);
  if (!isTemplate && `${defaultName}${defaultProviderID}`.includes('{{')) {
    throw new UserDataError(`${JOIN_FILES[userData.format]} is not in a jinja template`);
  }

  if (token) set(join, TOKEN, token);
  if (token && join.hasIn(TLS_TOKEN)) set(join, TLS_TOKEN, token);
  if (defaultName && !join.getIn(NAME)) set(join, NAME, defaultName);
  if (defaultProviderID) changeArg(join, 'provider-id', (current) => current || defaultProviderID);
  if (Object.keys(labels).length > 0)
    changeArg(join, 'node-labels', (current) => withLabels(current, labels));
  changeTaints(join, change);
  const folder = z.string().safeParse(join.getIn(['patches', 'directory'])).data ?? PATCH_FOLDER;
  if (kubelet) set(join, ['patches', 'directory'], folder);

  // kubeadm reads YAML 1.1, where a bare `on` or `010` is no string.
  const style = { defaultStringType: 'QUOTE_DOUBLE', defaultKeyType: 'PLAIN', lineWidth: 0 } as const;
  const text = documents.map((document) => document.toString({ ...style, directives: true })).join('');
  const rewritten = userData.rewrite(JOIN_FILES[userData.format], text);
  if (!kubelet) return rewritten;
  const path = `${folder.replace(/(?<!\/)\/+$/, '')}/kubeletconfiguration-${kubelet.name}+merge.json`;
  return rewritten.add({ files: [{ path, content: canonicalJson(kubelet.config), mode: 0o644 }] });
}

/** The flags that the JoinConfiguration gives the kubelet. */
export function kubeletFlags(userData: UserData): Map<string, string> {
  const args = readJoin(userData).join.getIn(ARGS);
  const given: unknown = isMap(args) || isSeq(args) ? args.toJSON() : [];
  return new Map(Flags.parse(given));
}

/** The patches of the kubelet's configuration that the userdata writes as text, in the order that kubeadm applies them. */
export function kubeletPatches(userData: UserData): string[] {
  const folder = z.string().safeParse(readJoin(userData).join.getIn(['patches', 'directory'])).data;
  if (!folder) return [];
  const names = new Set(userData.text().match(/kubeletconfiguration[-+.\w]{0,200}/g));
  return [...names].sort().flatMap((name) => userData.file(posix.join(folder, name))?.content ?? []);
}

function readJoin(userData: UserData): { documents: Document[]; join: Document; isTemplate: boolean } {
  const path = JOIN_FILES[userData.format];
  const file = userData.file(path);
  if (!file) throw new UserDataError(`the userdata does not write kubeadm's ${path} as text`);
  checkYamlSize(path, file.content);
  const documents: Document[] = parseAllDocuments(file.content);
  if (documents.some(({ errors }) => errors.length > 0)) throw new UserDataError(`${path} is not YAML`);
  const join = documents.find((document) => document.get('kind') === 'JoinConfiguration');
  if (!join) throw new UserDataError(`${path} has no JoinConfiguration`);
  return { documents, join, isTemplate: file.isTemplate };
}

/** Creates missing parents on the way. Go writes an unset field as null, which `setIn` cannot descend into. */
function set(join: Document, path: string[], value: unknown): void {
  for (let depth = 1; depth < path.length; depth += 1) {
    const parent = path.slice(0, depth);
    if (!isMap(join.getIn(parent))) join.setIn(parent, join.createNode({}));
  }
  join.setIn(path, join.createNode(value));
}

function listAt(join: Document, path: string[]): YAMLSeq {
  const list = join.getIn(path);
  if (isSeq(list)) return list;
  set(join, path, []);
  return listAt(join, path);
}

function changeTaints(join: Document, { taints = [], withoutTaints = [] }: Registration): void {
  if (taints.length + withoutTaints.length === 0) return;
  const list = listAt(join, TAINTS);
  const remove = (isUnwanted: (key: unknown, effect: unknown) => boolean): void => {
    list.items = list.items.filter(
      (item) => !isMap(item) || !isUnwanted(item.get('key'), item.get('effect')),
    );
  };
  remove((key) => withoutTaints.some((unwanted) => unwanted === key));
  for (const taint of taints) {
    remove((key, effect) => key === taint.key && effect === taint.effect);
    list.add(join.createNode(taint));
  }
}

/** The kubelet's flags are a map up to kubeadm's v1beta3, and a list from v1beta4. */
function changeArg(join: Document, name: string, change: (current: string) => string): void {
  const isList = !/\/v1beta[23]$/.test(String(join.get('apiVersion')));
  const items = isList ? listAt(join, ARGS).items : [];
  const index = items.findLastIndex((item) => isMap(item) && item.get('name') === name);
  const node = join.getIn(isList ? [...ARGS, index, 'value'] : [...ARGS, name], true);
  if (isScalar(node)) node.value = change(String(node.value));
  else if (isList) items.push(join.createNode({ name, value: change('') }));
  else set(join, [...ARGS, name], change(''));
}

function withLabels(current: string, labels: Record<string, string>): string {
  const kept = current.split(',').filter((pair) => pair && !Object.hasOwn(labels, pair.replace(/=.*/s, '')));
  return [...kept, ...Object.entries(labels).map(([key, value]) => `${key}=${value}`)].join(',');
}
