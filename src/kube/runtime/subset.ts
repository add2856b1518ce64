import { isRecord } from '../../util/json.ts';
import { quantityOf } from '../objects/quantity.ts';

const QUANTITY_MAPS = ['requests', 'limits'];

/** Whether `live` contains all of `wanted`. The server adds defaults, drops empty values and rewrites quantities. */
export function hasFields(live: unknown, wanted: unknown, isQuantityMap = false): boolean {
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
        (isQuantityMap && thousandthsOf(fields[name]) === thousandthsOf(value)),
    );
  }
  return live === wanted || (live === undefined && !wanted);
}

/** The API server rounds a quantity up to thousandths. Anything else gives NaN, which equals nothing. */
function thousandthsOf(quantity: unknown): number {
  const thousandths = quantityOf(quantity) * 1000;
  // In binary, 1.1 * 1000 is slightly over 1100.
  return Math.ceil(Number(thousandths.toPrecision(15)));
}
