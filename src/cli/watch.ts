import type { Session } from '../commands/session.ts';
import { messageOf } from '../util/errors.ts';
import { oneLine } from '../util/text.ts';
import type { ReportFlags } from './flags.ts';

const CLEAR_SCREEN = '\x1b[H\x1b[2J';

/** Prints each frame that differs from the last, until the process is ended. */
export async function watch(
  session: Session,
  frame: () => Promise<string>,
  format: ReportFlags['output'],
  refreshMs: number,
): Promise<never> {
  const redraws = process.stdout.isTTY && format === 'text';
  const separator = { text: '\n', json: '', yaml: '---\n' }[format];
  let shown: string | undefined;
  let isStale = false;
  for (;;) {
    try {
      await session.waitForSync();
    } catch (error) {
      if (!isStale) console.error(`warning: ${oneLine(messageOf(error))}; trying again`);
      isStale = true;
      await session.client.clock.sleep(refreshMs);
      continue;
    }
    const text = await frame();
    if (text !== shown || isStale) {
      const before = shown === undefined ? '' : separator;
      process.stdout.write((redraws ? CLEAR_SCREEN : before) + text);
    }
    shown = text;
    isStale = false;
    await session.client.clock.sleep(refreshMs);
  }
}
