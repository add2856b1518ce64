/** The `matchConstraints` of an admission policy for every version of one resource. */
export function matching(group: string, resource: string, operations: string[]): object {
  return { resourceRules: [{ apiGroups: [group], apiVersions: ['*'], resources: [resource], operations }] };
}
