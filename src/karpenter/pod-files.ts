import { stringify } from 'yaml';
import type { GuestAccess } from '../contracts/platform.ts';
import type { PodPaths } from '../contracts/provider.ts';
import { base64 } from '../util/schemas.ts';

export const FILES = {
  kubeconfig: 'kubeconfig',
  guestToken: 'guest-token',
  cloudToken: 'cloud-token',
  trustedCA: 'ca-bundle.crt',
  noAccountToken: 'no-account-token',
};
const FOLDER = '/etc/karpenter';
export const POD_PATHS: PodPaths = {
  folder: FOLDER,
  cloudToken: `${FOLDER}/${FILES.cloudToken}`,
  sidecarFolder: '/etc/sidecar',
};

/** The kubeconfig refers to its token by path, so that Karpenter reads each renewed token without a restart. */
export function podKubeconfig({ server, ca, servername }: GuestAccess['fromPod']): string {
  return stringify({
    apiVersion: 'v1',
    kind: 'Config',
    'current-context': 'guest',
    contexts: [{ name: 'guest', context: { cluster: 'guest', user: 'karpenter' } }],
    clusters: [
      {
        name: 'guest',
        cluster: {
          server,
          'certificate-authority-data': base64(ca),
          'tls-server-name': servername || undefined,
        },
      },
    ],
    users: [{ name: 'karpenter', user: { tokenFile: `${FOLDER}/${FILES.guestToken}` } }],
  });
}
