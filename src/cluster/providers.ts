import { ConditionError } from '../contracts/condition-error.ts';
import type { Provider } from '../contracts/provider.ts';
import { aws } from '../providers/aws/provider.ts';
import { azure } from '../providers/azure/provider.ts';
import { unbounded } from '../providers/unbounded/provider.ts';

export const PROVIDERS: Provider[] = [aws, azure, unbounded];

export function providerNamed(name: string): Provider {
  const provider = PROVIDERS.find((candidate) => candidate.name === name);
  if (provider) return provider;
  const known = PROVIDERS.map((candidate) => candidate.name).join(', ');
  const cause = name
    ? `there is no provider "${name}"`
    : 'the cluster names no cloud, and no policy sets provider';
  throw new ConditionError('UnsupportedPlatform', `${cause}; there is: ${known}`);
}
