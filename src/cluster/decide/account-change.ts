import type { ClusterRecord } from '../../api/record.ts';
import type { Settings } from '../../api/settings.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { Provider } from '../../contracts/provider.ts';
import type { HasClaims } from './phase.ts';

/** From another account the cluster's machines could be neither seen nor ended. */
export function accountChangeRefusal(
  provider: Provider,
  record: ClusterRecord,
  proposed: Settings,
  claims: HasClaims,
): ConditionError | undefined {
  if (!record.karpenter || claims === 'no') return undefined;
  const before = provider.identity(record.settings);
  const after = provider.identity(proposed);
  if (after.account === before.account) return undefined;
  const message = `${after.principal} is not in account ${before.account}, where the cluster's nodes are`;
  return new ConditionError('AccountChangeRefused', message);
}
