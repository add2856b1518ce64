import { fieldOf, isRecord, sameJson } from './json.ts';

/** The JSON merge patch that turns one value into the other. Undefined fields count as absent. */
export function mergePatch(from: object, to: object): object {
  const names = new Set([...Object.keys(from), ...Object.keys(to)]);
  const changes = [...names].flatMap((name): [string, unknown][] => {
    const [before, after] = [fieldOf(from, name), fieldOf(to, name)];
    if (!isRecord(before) || !isRecord(after)) return sameJson(before, after) ? [] : [[name, after ?? null]];
    const patch = mergePatch(before, after);
    return Object.keys(patch).length > 0 ? [[name, patch]] : [];
  });
  return Object.fromEntries(changes);
}
