import { ANNOTATIONS, KARPENTER } from '../../api/names.ts';
import type { Cloud } from '../../contracts/cloud.ts';
import { ConditionError, orConditionError } from '../../contracts/condition-error.ts';
import { FILES, POD_PATHS } from '../../karpenter/deployment.ts';
import { manifest, Secrets } from '../../kube/objects/resources.ts';
import { base64 } from '../../util/schemas.ts';
import { amendRecord, type Pass } from '../context.ts';
import { accountChangeRefusal } from '../decide/account-change.ts';
import type { Guest } from '../runtime/guest.ts';
import type { TokenPair } from '../runtime/tokens.ts';

/** Renews the tokens, settles which settings are in force, and keeps certificates being approved. */
export async function keepCredentials(pass: Pass): Promise<Cloud> {
  const { installation, provider, cluster, guest, report } = pass;
  const renew = (reachable: Guest): Promise<TokenPair> =>
    installation.tokens.renewIfDue(reachable, installation.handle.cloudAudience ?? provider.tokenAudience);
  const tokens = guest && (await report.step('GuestReady', () => renew(guest)));
  report.againAt(tokens?.renewal.renewAt);

  installation.clouds.cloud(provider, cluster, pass.record.settings).useGuest?.(guest?.client);
  if (installation.cloudToken) {
    await report.step('CloudReady', () => adoptProposedSettings(pass));
    await report.step('CloudReady', () => installation.clouds.prove(provider, cluster, pass.record.settings));
  }
  installation.clouds.keepOnly(provider, [
    pass.record.settings,
    ...(pass.proposed instanceof ConditionError ? [] : [pass.proposed]),
  ]);
  const cloud = installation.clouds.cloud(provider, cluster, pass.record.settings);
  if (!guest) return cloud;

  await report.step('ApprovalReady', () => guest.approver(cloud).check());
  if (guest.excess) report.fail('WithinLimits', new ConditionError('LimitExceeded', guest.excess));
  if (tokens) {
    await storeSecret(pass, guest, tokens).catch((error: unknown) => report.fail('KarpenterReady', error));
  }
  return cloud;
}

/** A new role replaces one that works only after it has worked too, so that a typo in a policy stops no Karpenter. */
async function adoptProposedSettings(pass: Pass): Promise<void> {
  const { proposed, provider, cluster, record, installation } = pass;
  if (proposed instanceof ConditionError) throw proposed;
  const refusal = accountChangeRefusal(provider, record, proposed, pass.guest?.hasClaims ?? 'unknown');
  if (refusal) throw refusal;
  const isNewIdentity =
    provider.identity(proposed).principal !== provider.identity(record.settings).principal;
  if (record.karpenter && isNewIdentity) await installation.clouds.prove(provider, cluster, proposed);
  await amendRecord(pass, { settings: proposed });
}

/** The files that Karpenter reads once, at start. */
export function startupFiles(
  { provider, cluster, record, files, installation }: Pass,
  guest: Guest,
): Record<string, string> {
  const bundle = orConditionError(() => files.trustedCA(record.settings));
  // The ConfigMap may go with its policy; tokens must still be renewed, and Karpenter keep its trust.
  const trustedCA = bundle instanceof ConditionError ? installation.storedFile(FILES.trustedCA) : bundle;
  const pod = provider.pod(cluster, record.settings, POD_PATHS);
  return {
    ...pod.files,
    ...(pod.needsAccountToken && { [FILES.noAccountToken]: 'none' }),
    ...(trustedCA && { [FILES.trustedCA]: trustedCA }),
    [FILES.kubeconfig]: guest.podKubeconfig,
  };
}

/** The sidecar keeps its files until it is given others. */
export async function storeSecret(
  pass: Pass,
  guest: Guest,
  tokens: TokenPair,
  sidecarFiles: Record<string, string> = {},
): Promise<void> {
  const { sidecar } = pass.provider.pod(pass.cluster, pass.record.settings, POD_PATHS);
  const kept = (sidecar?.files ?? []).flatMap((name) => {
    const text = sidecarFiles[name] ?? pass.installation.storedFile(name);
    return text === undefined ? [] : [[name, text] as const];
  });
  const files = {
    ...Object.fromEntries(kept),
    ...startupFiles(pass, guest),
    [FILES.guestToken]: tokens.guest,
    [FILES.cloudToken]: tokens.cloud,
  };
  const metadata = {
    namespace: pass.cluster.controlPlaneNamespace,
    name: KARPENTER,
    annotations: { [ANNOTATIONS.tokens]: JSON.stringify(tokens.renewal) },
  };
  const data = Object.fromEntries(Object.entries(files).map(([name, text]) => [name, base64(text)]));
  await pass.installation.applier.ensure(manifest(Secrets, metadata, { data }));
}
