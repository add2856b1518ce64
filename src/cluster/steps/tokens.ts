// Karpenter's tokens, and the Secret that brings them and its other files to its pod.
import { ANNOTATIONS, GUEST_ACCOUNT, KARPENTER } from '../../api/names.ts';
import { issuerOf, type TokenIssuer } from '../../api/settings.ts';
import { ConditionError, orConditionError } from '../../contracts/condition-error.ts';
import { FILES, POD_PATHS } from '../../karpenter/pod-files.ts';
import { manifest, Secrets } from '../../kube/objects/resources.ts';
import { base64 } from '../../util/schemas.ts';
import type { Context } from '../context.ts';
import type { Guest } from '../runtime/guest.ts';
import {
  issuerOfPair,
  mintCloudToken,
  type CloudTokenSource,
  type MintedToken,
  type TokenPair,
} from '../runtime/tokens.ts';
import { deferAllExpiries } from './expiry.ts';

export async function renewTokens(context: Context): Promise<TokenPair | undefined> {
  const { runtime, guest, report, services, clock } = context;
  if (!guest) return undefined;
  const source = cloudTokenSource(context, issuerOf(runtime.record.settings));
  const tokens = await report.step('GuestReady', async () => {
    // With a new token, Karpenter would at once end every node that has expired while it could not act.
    const isResuming = runtime.tokens.hasLapsed(clock.now()) && !runtime.karpenter.isAtZero;
    if (isResuming && context.action !== 'delete') await deferAllExpiries(guest);
    return runtime.tokens.renewIfDue(guest, source, services.outageLimitMs);
  });
  report.againAt(tokens?.renewal.renewAt);
  report.againAt(tokens?.renewal.renewCloudAt);
  return tokens;
}

export function cloudTokenSource(
  { runtime, provider, guest }: Context,
  issuer: TokenIssuer,
): CloudTokenSource {
  const mint = (): Promise<MintedToken> => {
    if (issuer === 'Management') return runtime.mintManagementToken(provider.tokenAudience);
    if (!guest) throw new ConditionError('GuestUnreachable', 'the guest cannot issue a token for the cloud');
    return mintCloudToken(
      guest.client,
      GUEST_ACCOUNT,
      runtime.handle.cloudAudience ?? provider.tokenAudience,
    );
  };
  return { issuer, mint };
}

/** Resolves to whether Karpenter could start with its Secret. Without new tokens, the stored ones will do. */
export async function keepSecret(context: Context, tokens: TokenPair | undefined): Promise<boolean> {
  try {
    // This pass may have adopted another issuer since it renewed the tokens.
    const hasMoved = tokens && issuerOfPair(tokens) !== issuerOf(context.runtime.record.settings);
    const current = hasMoved ? await renewTokens(context) : tokens;
    if (context.guest && current) await storeSecret(context, context.guest, current);
    return context.runtime.tokens.latest !== undefined;
  } catch (error) {
    context.report.fail('KarpenterReady', error);
    return false;
  }
}

/** The files that Karpenter reads once, at start. */
export function startupFiles(
  { provider, cluster, services, runtime }: Context,
  guest: Guest,
): Record<string, string> {
  const { settings } = runtime.record;
  const bundle = orConditionError(() => services.view.files.trustedCA(settings));
  // The bundle's ConfigMap may be deleted with its policy. Karpenter then keeps the bundle that it has.
  const trustedCA = bundle instanceof ConditionError ? runtime.storedFile(FILES.trustedCA) : bundle;
  const pod = provider.pod(cluster, settings, POD_PATHS);
  return {
    ...pod.files,
    ...(pod.needsAccountToken && { [FILES.noAccountToken]: 'none' }),
    ...(trustedCA && { [FILES.trustedCA]: trustedCA }),
    [FILES.kubeconfig]: guest.podKubeconfig,
  };
}

/** The sidecar keeps its files until it is given others. */
export async function storeSecret(
  context: Context,
  guest: Guest,
  tokens: TokenPair,
  sidecarFiles: Record<string, string> = {},
): Promise<void> {
  const { provider, cluster, runtime } = context;
  const { sidecar } = provider.pod(cluster, runtime.record.settings, POD_PATHS);
  const kept = (sidecar?.files ?? []).flatMap((name) => {
    const text = sidecarFiles[name] ?? runtime.storedFile(name);
    return text === undefined ? [] : [[name, text] as const];
  });
  const files = {
    ...Object.fromEntries(kept),
    ...startupFiles(context, guest),
    [FILES.guestToken]: tokens.guest,
    [FILES.cloudToken]: tokens.cloud,
  };
  const annotations = { [ANNOTATIONS.tokens]: JSON.stringify(tokens.renewal) };
  const metadata = { namespace: cluster.controlPlaneNamespace, name: KARPENTER, annotations };
  const data = Object.fromEntries(Object.entries(files).map(([name, text]) => [name, base64(text)]));
  await runtime.applier.ensure(manifest(Secrets, metadata, { data }));
}
