// Compares class specs as Karpenter's hash does. Karpenter hashes the Go struct, so spelling does not count. Pure.
import parseDuration from 'parse-duration';
import { withoutToken } from '../../../bootstrap/token.ts';
import { digest } from '../../../util/digest.ts';
import { canonicalJson, isRecord } from '../../../util/json.ts';
import type { ClassSpec } from './node-class.ts';

/**
 * Fields whose zero value is the same as leaving them out. All others are pointers in Go, so that
 * `encrypted: false`, for one, does change the hash.
 */
const ZERO_VALUES = new Map<string, unknown>([
  ['role', ''],
  ['blockDeviceMappings.rootVolume', false],
  ['networkInterfaces.networkCardIndex', 0],
  ['networkInterfaces.deviceIndex', 0],
]);
const QUANTITY = 'blockDeviceMappings.ebs.volumeSize';
const DURATIONS = 'kubelet.evictionSoftGracePeriod.';
/** Upstream's spec is four levels deep. A guest's admin can change the CRD to allow any depth. */
const MAX_DEPTH = 8;

const BINARY = { step: 1024, units: ['Ki', 'Mi', 'Gi', 'Ti', 'Pi', 'Ei'] };
const DECIMAL = { step: 1000, units: ['', 'k', 'M', 'G', 'T', 'P', 'E'] };

/** Equal for two specs exactly when Karpenter's hashes of them differ by the token at most. */
export function fingerprint(spec: ClassSpec): string {
  return digest(normalized(hashedFields(spec), '', 0));
}

/** Equal for two specs exactly when Karpenter's hashes of them are. */
export function exactFingerprint(spec: ClassSpec): string {
  return digest([fingerprint(spec), spec.userData]);
}

/** Whether a stored fingerprint belongs to this spec. Version 0.1.0 stored a digest of the spec as it was spelt. */
export function hasFingerprint(spec: ClassSpec, stored: string): boolean {
  return stored === fingerprint(spec) || stored === digest(hashedFields(spec));
}

function hashedFields(spec: ClassSpec): ClassSpec {
  const {
    amiSelectorTerms,
    subnetSelectorTerms,
    securityGroupSelectorTerms,
    capacityReservationSelectorTerms,
    ipPrefixCount,
    ...hashed
  } = spec;
  return { ...hashed, userData: withoutToken(spec.userData ?? '') };
}

/** `path` names the field, without the indexes of lists. */
function normalized(value: unknown, path: string, depth: number): unknown {
  if (depth > MAX_DEPTH) return value;
  if (value === ZERO_VALUES.get(path)) return undefined;
  if (Array.isArray(value)) {
    return value
      .map((item) => normalized(item, path, depth + 1))
      .map((item) => ({ item, text: canonicalJson(item) }))
      .sort((a, b) => (a.text < b.text ? -1 : 1))
      .map(({ item }) => item);
  }
  if (isRecord(value)) {
    const prefix = path && `${path}.`;
    return Object.fromEntries(
      Object.entries(value).map(([key, field]) => [key, normalized(field, prefix + key, depth + 1)]),
    );
  }
  if (typeof value !== 'string') return value;
  if (path === QUANTITY) return canonicalQuantity(value);
  return path.startsWith(DURATIONS) ? (parseDuration(value) ?? value) : value;
}

/** Spells a quantity as Go does, which is what Karpenter hashes: in the largest unit that leaves a whole number. */
function canonicalQuantity(text: string): string {
  const [, digits, unit = ''] = /^([1-9]\d{0,14})([A-Za-z]{0,2})$/.exec(text) ?? [];
  const { step, units } = unit.endsWith('i') ? BINARY : DECIMAL;
  if (!digits || !units.includes(unit)) return text;
  let canonical = text;
  let amount = Number(digits);
  for (const larger of units.slice(units.indexOf(unit) + 1)) {
    if (amount % step !== 0) break;
    amount /= step;
    canonical = `${amount}${larger}`;
  }
  return canonical;
}
