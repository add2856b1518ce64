import { AdmissionPolicies, AdmissionPolicyBindings, manifest, type Manifest } from './resources.ts';

/** A ValidatingAdmissionPolicy and the binding that switches it on. */
export function admissionPolicy(name: string, action: 'Deny' | 'Warn', spec: object): Manifest[] {
  return [
    manifest(AdmissionPolicies, { name }, { spec: { failurePolicy: 'Fail', ...spec } }),
    manifest(AdmissionPolicyBindings, { name }, { spec: { policyName: name, validationActions: [action] } }),
  ];
}

/** A value as a CEL literal. JSON's escapes are also CEL's, so text stays text. */
export function cel(value: string | string[] | Record<string, string>): string {
  return JSON.stringify(value);
}

/** The `matchConstraints` of an admission policy for every version of one resource. */
export function matching(group: string, resource: string, operations: string[]): object {
  return { resourceRules: [{ apiGroups: [group], apiVersions: ['*'], resources: [resource], operations }] };
}
