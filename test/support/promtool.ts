import { join } from 'node:path';
import { debianPackages } from '../../src/sandbox/servers/tools.ts';

/** conda-forge's prometheus lacks promtool, so it is `PROMTOOL` if that is set, or else Debian's. */
export async function ensurePromtool(): Promise<string> {
  return process.env.PROMTOOL ?? join(await debianPackages('prometheus', ['prometheus']), 'usr/bin/promtool');
}
