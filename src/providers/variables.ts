import type { HostedCluster } from '../contracts/cluster.ts';
import { ConditionError } from '../contracts/condition-error.ts';

/** Replaces each ${variable} of a setting. The values come from the cluster's owner, so check the result. */
export function fillIn(template: string, { infraID, name, namespace, aws }: HostedCluster): string {
  const values = new Map(Object.entries({ infraID, name, namespace, accountID: aws?.accountID }));
  return template.replace(/\$\{(\w+)\}/g, (variable, key: string) => {
    const value = values.get(key);
    if (!value) throw new ConditionError('InvalidSettings', `this cluster has no value for ${variable}`);
    return value;
  });
}
