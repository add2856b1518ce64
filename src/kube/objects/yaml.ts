import * as z from 'zod';
import { isRecord } from '../../util/json.ts';
import { readYamlDocuments } from '../../util/yaml.ts';

const List = z.object({ kind: z.string().endsWith('List'), items: z.array(z.unknown()).nullish() });

/** The Kubernetes objects in a YAML stream. A List, as `kubectl get` prints, is replaced by its items. */
export function readObjects(text: string): unknown[] {
  return readYamlDocuments(text).flatMap((document) => {
    const list = List.safeParse(document).data;
    return list ? (list.items ?? []) : [document];
  });
}

/** Kubernetes takes a field without a value as absent. */
export function withoutNulls(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withoutNulls);
  if (!isRecord(value)) return value;
  const fields = Object.entries(value).filter(([, field]) => field !== null);
  return Object.fromEntries(fields.map(([name, field]) => [name, withoutNulls(field)]));
}
