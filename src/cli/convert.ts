import { convert as convertPools } from '../commands/convert.ts';
import { withFleet } from '../commands/session.ts';
import { yamlStream } from '../install/yaml.ts';
import { oneLine } from '../util/text.ts';
import type { ReportFlags } from './flags.ts';

export async function convert(
  key: string,
  flags: ReportFlags & { for: 'guest' | 'management' },
): Promise<void> {
  const conversion = await withFleet(flags, (session) => convertPools(session, key));
  const needsProfiles = flags.for === 'guest' && conversion.management.length > 0;
  const reminder = needsProfiles
    ? ['The classes choose profiles. Apply those first: --for management prints them.']
    : [];
  for (const note of [...conversion.notes, ...reminder]) console.error(oneLine(note));
  const items = conversion[flags.for];
  const list = `${JSON.stringify({ apiVersion: 'v1', kind: 'List', items }, undefined, 2)}\n`;
  process.stdout.write(flags.output === 'json' ? list : yamlStream(items));
}
