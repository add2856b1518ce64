import * as z from 'zod';
import { issuerOf, type TokenIssuer } from '../api/settings.ts';
import { providerFor } from '../cluster/decide/settings.ts';
import { cloudAccount } from '../cluster/runtime/backups.ts';
import { ConditionError, orConditionError } from '../contracts/condition-error.ts';
import type { AccessRequest, CloudAccessPolicies, TrustedToken } from '../contracts/provider.ts';
import { GUEST_USERNAME } from '../karpenter/rbac.ts';
import { usernameOf } from '../kube/objects/rbac.ts';
import type { Session } from './session.ts';

const Discovery = z.object({ issuer: z.string() });

/** The cloud policies that a cluster needs. This works while its gate is off, so the role can be created first. */
export async function accessPolicies(
  session: Session,
  key: string,
  request: Omit<AccessRequest, 'trusted'>,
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

  if (!provider.accessPolicies) throw new Error(`the ${provider.name} provider needs no cloud policies`);

  const tokenOf = async (issuer: TokenIssuer): Promise<TrustedToken> => {
    if (issuer === 'Guest') {
      const audience = await session.withHandle(
        key,
        ({ cloudAudience }) => cloudAudience ?? provider.tokenAudience,
      );
      return { subject: GUEST_USERNAME, audience };
    }
    const discovery = Discovery.parse(
      await session.client.request('GET', '/.well-known/openid-configuration'),
    );
    const account = cloudAccount(session.view.namespace, { cluster: key, record: cluster });
    return { issuerURL: discovery.issuer, subject: usernameOf(account), audience: provider.tokenAudience };
  };
  const trusted: AccessRequest['trusted'] = [await tokenOf(issuerOf(settings))];
  // The running Karpenter must keep its access until the operator has seen the new issuer work.
  const inUse = cluster.record?.karpenter && issuerOf(cluster.record.settings);
  if (inUse && inUse !== issuerOf(settings)) trusted.push(await tokenOf(inUse));
  return provider.accessPolicies(cluster, settings, { ...request, trusted });
}
