// The CRDs of another version of the operator can admit objects that this version cannot read.
import * as z from 'zod';
import { describeIssues } from '../util/schemas.ts';

export type Stored<Spec> = Spec & {
  /** Why the spec is invalid. If this is set, only the essential fields were kept. */
  unreadable?: string;
};

/** Never fails, so that the object's status can say what is wrong and its `suspend` still counts. */
export function storedSpec<Spec extends object>(
  whole: z.ZodType<Spec>,
  essentials: z.ZodType<Partial<Spec>>,
): z.ZodType<Stored<Partial<Spec>>> {
  const read = (spec: unknown): Stored<Partial<Spec>> => {
    const result = whole.safeParse(spec ?? {});
    if (result.success) return result.data;
    const kept: Partial<Spec> = essentials.safeParse(spec).data ?? {};
    return { ...kept, unreadable: describeIssues(result.error) };
  };
  return z.unknown().prefault({}).transform(read);
}

/** Takes each field that cannot be read as absent. */
export function readableFields<T extends z.ZodObject>(schema: T): z.ZodType<Partial<z.infer<T>>> {
  const fields = Object.entries<z.ZodType>(schema.shape);
  const shape = Object.fromEntries(fields.map(([name, field]) => [name, field.optional().catch(undefined)]));
  const lenient: z.ZodType = z.object(shape).catch({});
  return lenient as z.ZodType<Partial<z.infer<T>>>;
}
