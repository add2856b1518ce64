import { accessPolicies } from '../commands/iam.ts';
import { oneLine } from '../util/text.ts';
import type { ReportFlags } from './flags.ts';
import { render } from './output.ts';
import { withFleet } from '../commands/session.ts';

export async function iam(
  key: string,
  flags: ReportFlags & { workerRole?: string[]; kmsKey?: string[]; vpc?: string; ami?: string[] },
): Promise<void> {
  const { notes, ...policies } = await withFleet(flags, (session) =>
    accessPolicies(session, key, {
      workerRoles: flags.workerRole ?? [],
      kmsKeys: flags.kmsKey,
      vpc: flags.vpc,
      images: flags.ami,
    }),
  );
  for (const note of notes) console.error(oneLine(note));
  process.stdout.write(render(policies, flags.output, () => []));
}
