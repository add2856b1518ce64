import { Blocked } from '../contracts/blocked.ts';
import type { Provider } from '../contracts/provider.ts';
import { aws } from '../providers/aws/provider.ts';

export const PROVIDERS: Provider[] = [aws];

export function providerNamed(name: string): Provider {
  const provider = PROVIDERS.find((candidate) => candidate.name === name);
  if (provider) return provider;
  const known = PROVIDERS.map((candidate) => candidate.name).join(', ');
  throw new Blocked('UnsupportedPlatform', `there is no provider "${name}"; there is: ${known}`);
}
