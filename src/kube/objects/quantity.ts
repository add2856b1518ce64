import { quantityToScalar } from '@kubernetes/client-node/dist/util.js';

const QUANTITY = /^([\d.]+)([mkMGTPE]|[KMGTPE]i)?$/;

/** The number that a Kubernetes quantity stands for. Anything else gives NaN. */
export function quantityOf(quantity: unknown): number {
  if (typeof quantity !== 'string' && typeof quantity !== 'number') return NaN;
  const [, number, unit = ''] = QUANTITY.exec(String(quantity)) ?? [];
  // The library is given only the unit, because it throws on a fraction such as 1.5Gi.
  return Number(number) * Number(quantityToScalar(`1${unit}`));
}

export const MIB = 1024 ** 2;
export const GIB = 1024 ** 3;

export function bytesQuantity(bytes: number): string {
  return bytes % GIB === 0 ? `${bytes / GIB}Gi` : `${Math.round(bytes / MIB)}Mi`;
}
