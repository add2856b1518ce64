// Equal exactly when Karpenter's hashes are, though the value differs from Karpenter's.
// It shares no code with the operator's comparison, so that it can show that one wrong.
import parseDuration from 'parse-duration';
import { digest } from '../../../util/digest.ts';
import { canonicalJson, isRecord } from '../../../util/json.ts';
import type { NodeClass } from './api.ts';

/** Go cannot tell these from absent when they are zero. The other fields are pointers, and there it can. */
const PLAIN_FIELDS = ['role', 'rootVolume', 'networkCardIndex', 'deviceIndex'];

export function hashOf({ spec }: Pick<NodeClass, 'spec'>, caBundle: string): string {
  const hashed = fieldsOf(spec).filter(
    ([field]) => !field.endsWith('SelectorTerms') && field !== 'ipPrefixCount',
  );
  return BigInt(`0x${digest([hashed, caBundle], 16)}`).toString();
}

function fieldsOf(struct: Record<string, unknown>): [string, unknown][] {
  return Object.entries(struct)
    .filter(([field, value]) => Boolean(value) || !PLAIN_FIELDS.includes(field))
    .map(([field, value]) => [field, decoded(field, value)]);
}

function decoded(field: string, value: unknown): unknown {
  if (Array.isArray(value)) {
    const items = value.map((item) => decoded('', item));
    return items.sort((a, b) => canonicalJson(a).localeCompare(canonicalJson(b)));
  }
  if (field === 'volumeSize') return inLargestUnit(String(value));
  if (field === 'tags' || !isRecord(value)) return value;
  if (field !== 'evictionSoftGracePeriod') return Object.fromEntries(fieldsOf(value));
  return Object.fromEntries(Object.entries(value).map(([key, text]) => [key, parseDuration(String(text))]));
}

/** The CRD allows only G, Gi, T and Ti. */
function inLargestUnit(size: string): string {
  const [, amount, binary = ''] = /^(\d+)G(i?)$/.exec(size) ?? [];
  const tera = Number(amount) / (binary ? 1024 : 1000);
  return Number.isInteger(tera) ? `${tera}T${binary}` : size;
}
