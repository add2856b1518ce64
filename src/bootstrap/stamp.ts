// A stamp is a digest of what userdata does. It stays the same when the token, the link or the compression changes.
import * as z from 'zod';
import { jsonText } from '../util/schemas.ts';

export const STAMP_HEADER = 'X-Autoprovision-Content';
export const STAMP_FILE = '/etc/autoprovision/content';

const MimeStamp = new RegExp(`^${STAMP_HEADER}: (\\w+)\n`);
const IgnitionFiles = jsonText(
  z.object({
    storage: z.object({
      files: z.array(
        z.object({ path: z.string(), contents: z.object({ source: z.string().optional() }).optional() }),
      ),
    }),
  }),
);

export function stampOf(userData: string): string | undefined {
  if (!userData.startsWith('{')) return MimeStamp.exec(userData)?.[1];
  if (!userData.includes(STAMP_FILE)) return undefined;
  const file = IgnitionFiles.safeParse(userData).data?.storage.files.find(({ path }) => path === STAMP_FILE);
  return file?.contents?.source?.match(/^data:,(\w+)$/)?.[1];
}
