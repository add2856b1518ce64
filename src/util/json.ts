/**
 * External data that is nested deeper is refused on input, so the functions that walk it may recurse. JSON.parse and
 * our schemas do not recurse over it. The deepest real objects, CRDs, have a few dozen levels.
 */
export const MAX_DEPTH = 100;
export const TOO_DEEP = `nested more than ${MAX_DEPTH} levels deep`;

/** Also true of a value that contains itself, as YAML can. */
export function isTooDeep(value: unknown, levelsLeft = MAX_DEPTH): boolean {
  if (typeof value !== 'object' || value === null) return false;
  if (levelsLeft === 0) return true;
  const children: unknown[] = Array.isArray(value) ? value : Object.values(value);
  return children.some((child) => isTooDeep(child, levelsLeft - 1));
}

/** Throws for a value that is nested too deeply. */
export function withinDepth<T>(what: string, value: T): T {
  if (isTooDeep(value)) throw new Error(`${what} is ${TOO_DEEP}`);
  return value;
}

/** Reads an own property, so that an untrusted name such as `constructor` or `__proto__` finds nothing. */
export function fieldOf(object: object, name: string): unknown {
  return Object.hasOwn(object, name) ? (object as Record<string, unknown>)[name] : undefined;
}

/** JSON with sorted keys, so that equal values give equal text. */
export function canonicalJson(value: unknown): string {
  return JSON.stringify(value ?? null, (_key, item: unknown) => (isRecord(item) ? sortKeys(item) : item));
}

/** Equality as the API server sees it: key order and undefined fields do not count. */
export function sameJson(a: unknown, b: unknown): boolean {
  if (Array.isArray(a) && Array.isArray(b)) {
    return a.length === b.length && a.every((item, index) => sameJson(item, b[index]));
  }
  if (isRecord(a) && isRecord(b)) {
    const keys = new Set([...Object.keys(a), ...Object.keys(b)]);
    return [...keys].every((key) => sameJson(fieldOf(a, key), fieldOf(b, key)));
  }
  return a === b;
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

function sortKeys(record: Record<string, unknown>): Record<string, unknown> {
  return Object.fromEntries(Object.entries(record).sort(([a], [b]) => (a < b ? -1 : 1)));
}

/** Undefined for text that is not JSON. The parser's error is dropped, because it can quote part of a Secret. */
export function tryParseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

export function parseAnswer(text: string): unknown {
  const value = tryParseJson(text);
  if (value === undefined) throw new Error('the answer is not JSON');
  return value;
}

/** Undefined if anything along the path is missing, or is no object. */
export function valueAt(start: unknown, path: string[]): unknown {
  return path.reduce((value, name) => (isRecord(value) ? fieldOf(value, name) : undefined), start);
}
