// Single values of a class's spec by name, such as `tags.team` or `kubelet.evictionHard.memory.available`. Pure.
import { isRecord, valueAt } from '../../../util/json.ts';

type Spec = Record<string, unknown>;

export const PROFILE = 'instanceProfile';
export const PUBLIC_IP = 'associatePublicIPAddress';
export const MAX_PODS = 'kubelet.maxPods';
export const TAGS = 'tags';
/** The maps that we add entries to. Their keys may contain dots. */
export const MAPS = [TAGS, 'kubelet.systemReserved', 'kubelet.kubeReserved', 'kubelet.evictionHard'];

function mapOf(field: string): string | undefined {
  return MAPS.find((name) => field.startsWith(`${name}.`));
}

export function valueOf(spec: Spec, field: string): unknown {
  if (field === MAX_PODS) return valueAt(spec, field.split('.'));
  const map = mapOf(field);
  return valueAt(spec, map ? [...map.split('.'), field.slice(map.length + 1)] : [field]);
}

/** A copy of the spec with these fields changed. Undefined removes a field, and a map goes with its last entry. */
export function withFields<T extends Spec>(spec: T, changes: Map<string, unknown>): T {
  const result = new Map(Object.entries(spec));
  const maps = new Map<string, Map<string, unknown>>();
  for (const [field, value] of changes) {
    const map = mapOf(field);
    if (!map) {
      if (field !== MAX_PODS) result.set(field, value);
      else
        result.set('kubelet', Object.fromEntries([...entriesOf(result.get('kubelet')), ['maxPods', value]]));
      continue;
    }
    const entries = maps.get(map) ?? new Map(entriesOf(valueAt(spec, map.split('.'))));
    const key = field.slice(map.length + 1);
    if (value === undefined) entries.delete(key);
    else entries.set(key, value);
    maps.set(map, entries);
  }
  for (const [map, entries] of maps) {
    const value = entries.size > 0 ? Object.fromEntries(entries) : undefined;
    const [name = '', inner] = map.split('.');
    result.set(name, inner ? Object.fromEntries([...entriesOf(result.get(name)), [inner, value]]) : value);
  }
  return Object.fromEntries(result) as T;
}

function entriesOf(value: unknown): [string, unknown][] {
  return isRecord(value) ? Object.entries(value) : [];
}

/** The fields that a spec has, of those that we may supply. In managedFields, each name has the prefix `f:`. */
export function fieldsIn(spec: unknown, prefix = ''): string[] {
  const lookUp = (name: string): unknown =>
    valueAt(
      spec,
      name.split('.').map((part) => prefix + part),
    );
  const entries = MAPS.flatMap((map) => {
    const found = entriesOf(lookUp(map)).filter(([key]) => key.startsWith(prefix));
    return found.map(([key]) => `${map}.${key.slice(prefix.length)}`);
  });
  return [...[PROFILE, PUBLIC_IP].filter((field) => lookUp(field) !== undefined), ...entries];
}
