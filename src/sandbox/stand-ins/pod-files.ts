import { mkdirSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import * as z from 'zod';
import type { KubeClient } from '../../kube/client/client.ts';
import { ConfigMaps, Secrets, type Ref } from '../../kube/objects/resources.ts';
import { Base64Text, StringMap } from '../../util/schemas.ts';
import { scratchFolder } from '../servers/processes.ts';
import { replaceFile } from '../state/records.ts';

const Source = z.looseObject({
  items: z.array(z.object({ key: z.string(), path: z.string() })).optional(),
  optional: z.boolean().optional(),
});
const KeyRef = z.object({ name: z.string(), key: z.string() });
const Variable = z.looseObject({
  name: z.string(),
  value: z.string().optional(),
  valueFrom: z
    .looseObject({ secretKeyRef: KeyRef.optional(), configMapKeyRef: KeyRef.optional() })
    .optional(),
});
const Container = z.looseObject({
  image: z.string(),
  args: z.array(z.string()).default([]),
  env: z.array(Variable).default([]),
  volumeMounts: z.array(z.looseObject({ name: z.string(), mountPath: z.string() })).default([]),
});
const Volume = z.looseObject({
  name: z.string(),
  secret: Source.extend({ secretName: z.string() }).optional(),
  configMap: Source.extend({ name: z.string() }).optional(),
});

/** Loose throughout, since any change to a template starts a rollout. */
export const PodTemplate = z.looseObject({
  metadata: z.looseObject({ labels: z.record(z.string(), z.string()).default({}) }),
  spec: z.looseObject({
    serviceAccountName: z.string().optional(),
    containers: z.tuple([Container], Container),
    volumes: z.array(Volume).default([]),
  }),
});
export type PodTemplate = z.infer<typeof PodTemplate>;

const SecretData = z.object({ data: z.record(z.string(), Base64Text).default({}) });
const ConfigMapData = z.object({ data: StringMap.default({}) });

/** A pod's volumes as local folders, with its mount paths mapped to them wherever they appear. */
export class PodFiles {
  /** The local folder of each mount path. */
  readonly mounts: Record<string, string>;
  readonly #client: KubeClient;
  readonly #namespace: string;
  readonly #spec: PodTemplate['spec'];
  readonly #folder = scratchFolder('pod');

  constructor(client: KubeClient, namespace: string, { spec }: PodTemplate) {
    this.#client = client;
    this.#namespace = namespace;
    this.#spec = spec;
    this.mounts = Object.fromEntries(
      spec.containers
        .flatMap(({ volumeMounts }) => volumeMounts)
        .map(({ name, mountPath }) => [mountPath, join(this.#folder, name)]),
    );
  }

  mapPaths(text: string): string {
    const longestFirst = Object.entries(this.mounts).sort(([a], [b]) => b.length - a.length);
    return text.replace(/(?<![\w/+.:-])\/[\w/.-]+/g, (path) => {
      const mount = longestFirst.find(([mountPath]) => `${path}/`.startsWith(`${mountPath}/`));
      return mount ? mount[1] + path.slice(mount[0].length) : path;
    });
  }

  /** Variables that come from the pod's own fields or resources are left unset. */
  async environment(container = this.#spec.containers[0]): Promise<Record<string, string>> {
    const env: Record<string, string> = {};
    for (const { name, value = '', valueFrom } of container.env) {
      const ref = valueFrom?.secretKeyRef ?? valueFrom?.configMapKeyRef;
      const found = ref && (await this.#read(ref.name, Boolean(valueFrom?.secretKeyRef)))?.[ref.key];
      if (!valueFrom) env[name] = this.mapPaths(value);
      else if (found !== undefined) env[name] = found;
    }
    return env;
  }

  /** Brings the files up to date. Fails if a Secret or ConfigMap that the pod needs is missing. */
  async sync(): Promise<void> {
    for (const { name, secret, configMap } of this.#spec.volumes) {
      const folder = join(this.#folder, name);
      mkdirSync(folder, { recursive: true });
      const source = secret ? { ...secret, name: secret.secretName } : configMap;
      if (!source) continue;
      const data = await this.#read(source.name, Boolean(secret));
      if (!data && !source.optional) throw new Error(`volume ${name}: "${source.name}" not found`);
      const items = source.items ?? Object.keys(data ?? {}).map((key) => ({ key, path: key }));
      for (const { key, path } of items) replaceFile(join(folder, path), this.mapPaths(data?.[key] ?? ''));
      for (const file of readdirSync(folder)) {
        if (!items.some(({ path }) => path.split('/')[0] === file))
          rmSync(join(folder, file), { recursive: true });
      }
    }
  }

  async #read(name: string, isSecret: boolean): Promise<Record<string, string> | undefined> {
    const ref: Ref = { namespace: this.#namespace, name };
    const object = isSecret
      ? await this.#client.get(Secrets, ref, SecretData)
      : await this.#client.get(ConfigMaps, ref, ConfigMapData);
    return object?.data;
  }
}
