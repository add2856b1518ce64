import type { Settings } from '../api/settings.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import { ConditionError } from '../contracts/condition-error.ts';
import type { Provider } from '../contracts/provider.ts';
import { POD_PATHS } from './pod-files.ts';

export function wantedImage(provider: Provider, { karpenter }: Settings): string {
  const image = karpenter?.image ?? provider.defaultImage;
  if (image) return image;
  const message = `no policy sets karpenter.image, and the ${provider.name} provider has no default`;
  throw new ConditionError('SettingMissing', message);
}

/** Returns every image of the pod, because a change to any of them counts as an upgrade and waits for its turn. */
export function wantedImages(
  provider: Provider,
  cluster: HostedCluster,
  settings: Settings,
): { image: string; sidecarImage?: string | undefined } {
  const { sidecar } = provider.pod(cluster, settings, POD_PATHS);
  const sidecarImage = sidecar && wantedSidecarImage(settings.karpenter);
  return { image: wantedImage(provider, settings), ...(sidecarImage && { sidecarImage }) };
}

/** The sidecar defaults to the operator's own image, which the operator's Deployment puts in this variable. */
export function wantedSidecarImage(settings: Settings['karpenter']): string | undefined {
  return settings?.sidecarImage ?? process.env.AUTOPROVISION_IMAGE;
}
