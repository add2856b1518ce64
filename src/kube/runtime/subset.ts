import { isRecord } from '../../util/json.ts';

const QUANTITY_MAPS = ['requests', 'limits'];
const QUANTITY = /^([\d.]+)([a-z]*)$/i;
const UNITS = new Map([
  ['', 1],
  ['m', 0.001],
  ...['k', 'M', 'G', 'T', 'P', 'E'].map((unit, index) => [unit, 1000 ** (index + 1)] as const),
  ...['Ki', 'Mi', 'Gi', 'Ti', 'Pi', 'Ei'].map((unit, index) => [unit, 1024 ** (index + 1)] as const),
]);

/** Whether `live` holds all of `wanted`. The server adds defaults, drops empty values and respells quantities. */
export function hasFields(live: unknown, wanted: unknown, holdsQuantities = false): boolean {
  if (wanted === undefined) return true;
  if (Array.isArray(wanted)) {
    const items: unknown = live ?? [];
    if (!Array.isArray(items) || items.length !== wanted.length) return false;
    return wanted.every((item, index) => hasFields(items[index], item));
  }
  if (isRecord(wanted)) {
    const fields = live ?? {};
    if (!isRecord(fields)) return false;
    return Object.entries(wanted).every(
      ([name, value]) =>
        hasFields(fields[name], value, QUANTITY_MAPS.includes(name)) ||
        (holdsQuantities && thousandthsOf(fields[name]) === thousandthsOf(value)),
    );
  }
  return live === wanted || (live === undefined && !wanted);
}

/** The server rounds up to this. NaN, which equals nothing, for what is not a quantity. */
function thousandthsOf(quantity: unknown): number {
  if (typeof quantity !== 'string' && typeof quantity !== 'number') return NaN;
  const [, number, unit = ''] = QUANTITY.exec(String(quantity)) ?? [];
  const thousandths = Number(number) * (UNITS.get(unit) ?? NaN) * 1000;
  // In binary, 1.1 * 1000 is slightly over 1100.
  return Math.ceil(Number(thousandths.toPrecision(15)));
}
