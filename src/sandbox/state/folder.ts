import { mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { lock } from 'proper-lockfile';
import { messageOf } from '../../util/errors.ts';
import { Records } from './records.ts';

// Empty, with the format's version in its name, so that no kill can leave half of it.
const MARKER = '.autoprovision-sandbox-v1';
const ABANDONED_AFTER_MS = 10_000;
const RETRY_MS = 250;

export interface StateFolder {
  records: Records;
  release(): Promise<void>;
}

/** Takes a new or empty folder, or one that a sandbox made. Any other is refused before anything is written. */
export async function claimFolder(path: string): Promise<StateFolder> {
  if (!path) throw new Error('the state folder has no name');
  const folder = resolve(path);
  try {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    const entries = readdirSync(folder);
    if (entries.length === 0) writeFileSync(join(folder, MARKER), '');
    else if (!entries.includes(MARKER)) throw new Error('it is not empty, and no sandbox made it');
    return { records: new Records(folder), release: await lockFolder(folder) };
  } catch (error) {
    throw new Error(`cannot keep state in ${folder}: ${messageOf(error)}`, { cause: error });
  }
}

/** Waits long enough to outlast the lock of a run that was killed. */
async function lockFolder(folder: string): Promise<() => Promise<void>> {
  try {
    return await lock(folder, {
      lockfilePath: join(folder, 'lock'),
      stale: ABANDONED_AFTER_MS,
      update: 1000,
      retries: { retries: (ABANDONED_AFTER_MS + 2000) / RETRY_MS, factor: 1, minTimeout: RETRY_MS },
    });
  } catch (error) {
    const held = error instanceof Error && 'code' in error && error.code === 'ELOCKED';
    throw held ? new Error('another sandbox is using it') : error;
  }
}
