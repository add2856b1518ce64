// The values that we supply to a class and keep current: tags, node reserves, the instance profile and a public
// address. The class's annotation says what they were last time, which tells our changes from the tenant's. Pure.
import { PROFILE, TAGS, valueOf, withFields } from './fields.ts';
import type { ClassSpec, NodeClass, Supplied } from './node-class.ts';

export interface Offer {
  field: string;
  value: string | boolean | number;
  /** It wins over the tenant's value. Any other offer is taken only where the tenant sets nothing. */
  enforced?: boolean;
}

export const NOTHING_SUPPLIED: Supplied = { offered: {}, taken: [] };

/** What we last supplied to this class. */
export function suppliedTo({ injected, spec }: NodeClass): Supplied {
  if (!injected) return NOTHING_SUPPLIED;
  if (injected.supplied) return injected.supplied;
  // Version 0.1.0 stored only which fields it had filled in.
  const fields = [
    ...injected.tags.map((key) => `${TAGS}.${key}`),
    ...(injected.filledProfile ? [PROFILE] : []),
  ];
  const values = fields.flatMap((field): [string, string][] => {
    const value = valueOf(injected.builtIn ?? {}, field) ?? valueOf(spec, field);
    return typeof value === 'string' ? [[field, value]] : [];
  });
  return { offered: Object.fromEntries(values), taken: values.map(([field]) => field) };
}

/** Replaces the previous offers with these. `declared` names the fields that the tenant's own manifest sets. */
export function withOffers(
  base: ClassSpec,
  offers: Offer[],
  previous: Supplied,
  declared: string[] = [],
): { spec: ClassSpec; supplied: Supplied } {
  const offered = Object.fromEntries(offers.map(({ field, value }) => [field, value]));
  const stillOurs = new Set(
    previous.taken.filter((field) => {
      const value = valueOf(base, field);
      return value !== undefined && value === previous.offered[field];
    }),
  );
  // A tenant may declare the very value that we supplied. If we changed it then, their next apply would undo that.
  for (const field of declared) if (offered[field] !== previous.offered[field]) stillOurs.delete(field);

  const taken = offers.filter(
    ({ field, enforced = false }) => enforced || stillOurs.has(field) || valueOf(base, field) === undefined,
  );
  const changes = new Map<string, unknown>([...stillOurs].map((field) => [field, undefined]));
  for (const { field, value } of taken) changes.set(field, value);
  return { spec: withFields(base, changes), supplied: { offered, taken: taken.map(({ field }) => field) } };
}
