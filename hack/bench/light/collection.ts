import * as z from 'zod';
import { ApiError } from '../../../src/kube/client/errors.ts';
import { keyOf } from '../../../src/kube/objects/resources.ts';
import { isRecord } from '../../../src/util/json.ts';
import { StringMap } from '../../../src/util/schemas.ts';

export const Stored = z.looseObject({
  metadata: z.looseObject({
    name: z.string(),
    namespace: z.string().optional(),
    resourceVersion: z.string().optional(),
    generation: z.number().optional(),
    deletionTimestamp: z.string().optional(),
    labels: StringMap.optional(),
    finalizers: z.array(z.string()).optional(),
    managedFields: z.array(z.looseObject({ manager: z.string() })).optional(),
  }),
});
export type Stored = z.infer<typeof Stored>;

export type Filter = (object: Stored) => boolean;
export type Listener = (type: 'ADDED' | 'MODIFIED' | 'DELETED', object: Stored) => void;

interface Change {
  version: number;
  previous: Stored | undefined;
  current: Stored;
  isDeletion: boolean;
}

const KEPT_CHANGES = 1000;

/** The objects of one resource, and their latest changes for watches to resume from. */
export class Collection {
  version = 1;
  readonly #objects = new Map<string, Stored>();
  readonly #changes: Change[] = [];
  readonly #watches = new Set<(change: Change) => void>();

  get(key: string): Stored | undefined {
    return this.#objects.get(key);
  }

  /** In the order of their keys, starting after the given one. */
  list(filter: Filter, after = ''): Stored[] {
    return [...this.#objects]
      .filter(([key, object]) => key > after && filter(object))
      .sort(([a], [b]) => (a < b ? -1 : 1))
      .map(([, object]) => object);
  }

  commit(object: Stored, isDeletion = false): Stored {
    this.version += 1;
    const key = keyOf(object.metadata);
    const current = { ...object, metadata: { ...object.metadata, resourceVersion: String(this.version) } };
    const change = { version: this.version, previous: this.#objects.get(key), current, isDeletion };
    if (isDeletion) this.#objects.delete(key);
    else this.#objects.set(key, current);
    if (this.#changes.push(change) > KEPT_CHANGES) this.#changes.shift();
    for (const watch of this.#watches) watch(change);
    return current;
  }

  /** From version 0, it begins with all that exists. Returns the function that ends it. */
  watch(filter: Filter, from: number, listener: Listener): () => void {
    const deliver = ({ previous, current, isDeletion }: Change): void => {
      const wasSelected = previous !== undefined && filter(previous);
      if (!isDeletion && filter(current)) listener(wasSelected ? 'MODIFIED' : 'ADDED', current);
      else if (wasSelected) listener('DELETED', current);
    };
    if (from === 0) for (const object of this.list(filter)) listener('ADDED', object);
    else if (from < this.version - this.#changes.length) throw new ApiError(410, 'too old resource version');
    else this.#changes.filter(({ version }) => version > from).forEach(deliver);
    this.#watches.add(deliver);
    return () => this.#watches.delete(deliver);
  }
}

/** Reads selectors made of `a=b`, `a!=b`, `a` and `!a`. */
export function filterFor(query: URLSearchParams, namespace: string | undefined): Filter {
  const tests = [
    ...termsOf(query.get('labelSelector'), (object, key) => object.metadata.labels?.[key]),
    ...termsOf(query.get('fieldSelector'), (object, path) =>
      path.split('.').reduce<unknown>((value, field) => (isRecord(value) ? value[field] : undefined), object),
    ),
  ];
  return (object) =>
    (!namespace || object.metadata.namespace === namespace) && tests.every((test) => test(object));
}

function termsOf(selector: string | null, read: (object: Stored, key: string) => unknown): Filter[] {
  return (selector ? selector.split(',') : []).map((term) => {
    const [, absent, key, operator, value] = /^(!?)([\w./-]+)(?:(!=|==?)([\w./:-]*))?$/.exec(term) ?? [];
    if (!key) throw new ApiError(400, `the light guest cannot read the selector "${term}"`);
    if (!operator) return (object) => (read(object, key) === undefined) === Boolean(absent);
    return (object) => (read(object, key) === value) !== (operator === '!=');
  });
}
