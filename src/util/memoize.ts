/** Computes `fn` once for each object. The result is dropped with the object, which must not change meanwhile. */
export function memoize<Key extends object, T>(fn: (key: Key) => T): (key: Key) => T {
  const results = new WeakMap<Key, T>();
  return (key) => {
    if (!results.has(key)) results.set(key, fn(key));
    return results.get(key) as T;
  };
}
