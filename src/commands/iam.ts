import { providerFor } from '../cluster/decide/settings.ts';
import { ConditionError, orConditionError } from '../contracts/condition-error.ts';
import type { CloudAccessPolicies } from '../contracts/provider.ts';
import type { Session } from './session.ts';

/** The policies for the settings that the sources ask for, so that they can be in place before the gate opens. */
export function accessPolicies(
  session: Session,
  key: string,
  workerRoles: string[],
): Promise<CloudAccessPolicies> {
  const cluster = session.cluster(key);
  const resolution = session.resolve(cluster);
  const { invalid } = resolution;
  if (invalid) throw new Error(`${invalid.source} is invalid: ${invalid.message}`);
  const provider = providerFor(cluster, resolution);
  // A cluster whose policy is gone runs on with its last settings.
  const isComplete = !(
    orConditionError(() => provider.completeSettings(cluster, resolution.settings)) instanceof ConditionError
  );
  const settings = isComplete ? resolution.settings : (cluster.record?.settings ?? resolution.settings);

  return session.withHandle(key, ({ cloudAudience: audience = provider.tokenAudience }) => {
    if (!provider.accessPolicies) throw new Error(`the ${provider.name} provider needs no cloud policies`);
    return provider.accessPolicies(cluster, settings, { audience, workerRoles });
  });
}
