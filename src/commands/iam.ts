import { providerFor } from '../cluster/decide/settings.ts';
import { ConditionError, orConditionError } from '../contracts/condition-error.ts';
import type { AccessRequest, CloudAccessPolicies } from '../contracts/provider.ts';
import type { Session } from './session.ts';

/** The cloud policies that a cluster needs. This works while its gate is off, so the role can be created first. */
export function accessPolicies(
  session: Session,
  key: string,
  request: Omit<AccessRequest, 'audience'>,
): Promise<CloudAccessPolicies> {
  const cluster = session.cluster(key);
  const resolution = session.resolve(cluster);
  const { invalid } = resolution;
  if (invalid) throw new Error(`${invalid.source} is invalid: ${invalid.message}`);
  const provider = providerFor(cluster, resolution);
  // If required settings are missing, as after a policy is deleted, the operator keeps using the recorded ones.
  const completed = orConditionError(() => provider.completeSettings(cluster, resolution.settings));
  const recorded = completed instanceof ConditionError ? cluster.record?.settings : undefined;
  const settings = recorded ?? resolution.settings;

  return session.withHandle(key, ({ cloudAudience: audience = provider.tokenAudience }) => {
    if (!provider.accessPolicies) throw new Error(`the ${provider.name} provider needs no cloud policies`);
    return provider.accessPolicies(cluster, settings, { ...request, audience });
  });
}
