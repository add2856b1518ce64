// What the users have asked for, and what the manual says that this means. It shares no code with the operator.

/** The part of a policy or an override that decides a phase. */
export interface Source {
  gate?: boolean | undefined;
  suspend?: boolean | undefined;
  whenDisabled?: 'Retain' | 'Drain' | undefined;
}

export interface PolicySource extends Source {
  priority: number;
  enforce?: boolean;
  namespaces: string[];
  /** It selects clusters by the label `tier: canary`. */
  canariesOnly?: boolean;
}

export interface FleetIntent {
  featureSet: true | undefined;
  flag: boolean | undefined;
  unleash: boolean | undefined;
  policies: Map<string, PolicySource>;
}

export interface ClusterIntent {
  namespace: string;
  isCanary: boolean;
  override: Source;
}

export interface Wish {
  gate: { enabled: boolean; source: string };
  suspended: boolean;
  /** The gate is set to false by a policy or the override, with Drain. */
  drain: boolean;
}

export function wishOf(fleet: FleetIntent, cluster: ClusterIntent): Wish {
  const policies = [...fleet.policies]
    .filter(([, policy]) => policy.namespaces.includes(cluster.namespace))
    .filter(([, policy]) => cluster.isCanary || !policy.canariesOnly)
    .sort(([aName, a], [bName, b]) => b.priority - a.priority || (aName < bName ? -1 : 1))
    .map(([name, policy]) => ({ ...policy, name: `policy/${name}` }));
  const objects = [
    ...policies.filter(({ enforce }) => enforce),
    { ...cluster.override, name: 'override' },
    ...policies.filter(({ enforce }) => !enforce),
  ];
  const strongestFirst = [
    ...objects,
    { name: 'unleash', gate: fleet.unleash },
    { name: 'flag', gate: fleet.flag },
    { name: 'feature-set', gate: fleet.featureSet },
  ];
  const winner = strongestFirst.find(({ gate }) => gate !== undefined);
  const isSetToFalse = objects.find(({ gate }) => gate !== undefined)?.gate === false;
  return {
    gate: { enabled: winner?.gate ?? false, source: winner?.name ?? 'default' },
    suspended: objects.some(({ suspend }) => suspend),
    drain: isSetToFalse && objects.find(({ whenDisabled }) => whenDisabled)?.whenDisabled === 'Drain',
  };
}

export function specOf({ gate, suspend, whenDisabled }: Source): object {
  return { featureGates: gate === undefined ? undefined : { Autoprovision: gate }, suspend, whenDisabled };
}

export function policySpecOf(policy: PolicySource): object {
  const { priority, enforce, namespaces, canariesOnly } = policy;
  const selector = canariesOnly ? { matchLabels: { tier: 'canary' } } : undefined;
  return { ...specOf(policy), priority, enforce, namespaces, selector };
}
