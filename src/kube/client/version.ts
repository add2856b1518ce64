import * as z from 'zod';
import type { KubeClient } from './client.ts';

const PATTERN = String.raw`\d{1,4}\.\d{1,4}\.\d{1,4}[-+.\w]{0,64}`;

/** Such as `1.34.3` or `1.34.3+k3s1`. */
export const KubernetesVersion = z.string().regex(new RegExp(`^${PATTERN}$`));
const Version = z.object({ gitVersion: z.string().regex(new RegExp(`^v${PATTERN}$`)) });

export async function serverVersion(client: KubeClient): Promise<string> {
  const { gitVersion } = Version.parse(await client.request('GET', '/version'));
  return gitVersion.slice('v'.length);
}
