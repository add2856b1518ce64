import * as z from 'zod';
import type { KubeClient } from './client.ts';

const Version = z.object({ gitVersion: z.string().regex(/^v\d{1,4}\.\d{1,4}\.\d{1,4}[-+.\w]{0,64}$/) });

/** Such as `1.34.3` or `1.34.3+k3s1`. */
export async function serverVersion(client: KubeClient): Promise<string> {
  const { gitVersion } = Version.parse(await client.request('GET', '/version'));
  return gitVersion.slice('v'.length);
}
