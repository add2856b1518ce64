import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type * as z from 'zod';
import { describeIssues, jsonText } from '../../util/schemas.ts';

/** In one step, so that a kill leaves the old content or the new. */
export function replaceFile(path: string, text: string): void {
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  writeFileSync(`${path}.draft`, text, { mode: 0o600 });
  renameSync(`${path}.draft`, path);
}

/** A folder of JSON files, which is created by the first write. */
export class Records {
  readonly folder: string;

  constructor(folder: string) {
    this.folder = folder;
  }

  read<T>(name: string, schema: z.ZodType<T>): T | undefined {
    const path = this.#pathOf(name);
    if (!existsSync(path)) return undefined;
    const result = jsonText(schema).safeParse(readFileSync(path, 'utf8'));
    if (!result.success) throw new Error(`${path} is damaged: ${describeIssues(result.error)}`);
    return result.data;
  }

  write(name: string, value: unknown): void {
    replaceFile(this.#pathOf(name), JSON.stringify(value));
  }

  child(name: string): Records {
    return new Records(join(this.folder, encodeURIComponent(name)));
  }

  children(): string[] {
    return existsSync(this.folder) ? readdirSync(this.folder).map(decodeURIComponent) : [];
  }

  erase(): void {
    rmSync(this.folder, { recursive: true, force: true });
  }

  #pathOf(name: string): string {
    return join(this.folder, `${name}.json`);
  }
}
