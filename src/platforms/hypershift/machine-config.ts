// A NodePool takes only one KubeletConfig, and a shim's is ours. So an admin's is taken apart and merged into it. Pure.
import * as z from 'zod';
import { Identity } from '../../kube/objects/metadata.ts';
import { fieldOf, isRecord } from '../../util/json.ts';
import { readYamlDocuments } from '../../util/yaml.ts';

/** What the admin's ConfigMaps that have a KubeletConfig hold. */
export const Merged = z.object({
  /** The specs of their KubeletConfigs, as one. */
  spec: z.looseObject({ kubeletConfig: z.looseObject({}).optional() }).default({}),
  /** Their other documents. */
  documents: z.array(z.unknown()).default([]),
});
export type Merged = z.infer<typeof Merged>;

export interface MachineConfig {
  /** The names of the ConfigMaps that a shim can name as they are. */
  names: string[];
  merged: Merged | undefined;
}

/** The operator sets the pool selector itself. With automatic sizing, Karpenter could not know a node's reserve. */
const LEFT_OUT = ['machineConfigPoolSelector', 'autoSizingReserved'];

const KubeletConfig = z.object({ kind: z.literal('KubeletConfig'), spec: Merged.shape.spec });

/** `documents` is set only if the ConfigMap has a KubeletConfig. One that cannot be read is left to HyperShift to refuse. */
export const MachineConfigMap = z
  .object({ metadata: Identity, data: z.object({ config: z.string().default('') }).prefault({}) })
  .transform(({ metadata, data }) => ({ metadata, documents: withKubeletConfig(data.config) }));
export type MachineConfigMap = z.infer<typeof MachineConfigMap>;

function withKubeletConfig(text: string): unknown[] | undefined {
  if (!text.includes('KubeletConfig')) return undefined;
  try {
    const documents = readYamlDocuments(text);
    return documents.some((document) => KubeletConfig.safeParse(document).success) ? documents : undefined;
  } catch {
    return undefined;
  }
}

/** A later ConfigMap's settings win. */
export function combineConfigs(configMaps: MachineConfigMap[]): MachineConfig {
  const names = configMaps.filter(({ documents }) => !documents).map(({ metadata }) => metadata.name);
  if (names.length === configMaps.length) return { names, merged: undefined };
  const merged: Merged = { spec: {}, documents: [] };
  for (const document of configMaps.flatMap(({ documents = [] }) => documents)) {
    const spec = KubeletConfig.safeParse(document).data?.spec;
    if (!spec) merged.documents.push(document);
    else
      merged.spec = mergeSettings(
        merged.spec,
        Object.fromEntries(Object.entries(spec).filter(([name]) => !LEFT_OUT.includes(name))),
      );
  }
  return { names, merged };
}

/** Maps merge entry by entry. Any other value of `over` replaces that of `under`. */
export function mergeSettings(
  under: Record<string, unknown>,
  over: Record<string, unknown>,
): Record<string, unknown> {
  const merged = Object.entries(over).map(([name, value]): [string, unknown] => {
    const below = fieldOf(under, name);
    return [name, isRecord(below) && isRecord(value) ? mergeSettings(below, value) : value];
  });
  return { ...under, ...Object.fromEntries(merged) };
}
