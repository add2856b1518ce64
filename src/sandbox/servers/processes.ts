import { spawn, type ChildProcessByStdio, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync } from 'node:fs';
import { createServer, Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import type { Writable } from 'node:stream';
import { waitFor } from './wait.ts';

export interface ProgramOptions {
  /** What errors call it. Default: the file's name. */
  name?: string;
  /** Replaces this process's environment. */
  env?: NodeJS.ProcessEnv;
  cwd?: string;
  stdin?: string | undefined;
  /** Also gets each piece of output as it arrives. */
  onOutput?: ((text: string) => void) | undefined;
}

export interface Outcome {
  /** Null if a signal ended the program, or it never started. */
  code: number | null;
  stdout: string;
  stderr: string;
}

const KEPT_OUTPUT = 16 * 1024 * 1024;
const STOP_TIMEOUT_MS = 10_000;

// No handler of ours runs on SIGKILL, but this shell's input closes however we end.
// Each line that it reads lists the process groups that are alive.
const REAPER = 'while read -r line; do groups=$line; done; kill -9 $groups; sleep 0.2; rm -rf "$1"';

interface Reaper {
  shell: ChildProcessByStdio<Writable, null, null>;
  folder: string;
}

const programs = new Set<Program>();
let reaper: Reaper | undefined;
let shuttingDown = false;

function ensureReaper(): Reaper {
  if (reaper) return reaper;
  const folder = mkdtempSync(join(tmpdir(), 'autoprovision-'));
  const shell = spawn('/bin/sh', ['-c', REAPER, 'autoprovision-reaper', folder], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  shell.unref();
  if (shell.stdin instanceof Socket) shell.stdin.unref();
  reaper = { shell, folder };
  return reaper;
}

function tellReaper(): void {
  const groups = [...programs].flatMap(({ pid }) => (pid === undefined ? [] : -pid));
  ensureReaper().shell.stdin.write(`${groups.join(' ')}\n`);
}

/** Ends every program and removes every scratch folder, for a process that is about to exit. */
export async function shutDown(): Promise<void> {
  shuttingDown = true;
  await Promise.all([...programs].map((program) => program.kill()));
  if (!reaper) return;
  reaper.shell.ref();
  reaper.shell.stdin.end();
  await once(reaper.shell, 'exit');
}

/** A private folder that is removed when this process ends. */
export function scratchFolder(name: string): string {
  return mkdtempSync(join(ensureReaper().folder, `${name}-`));
}

/** A child process that cannot outlive this one. */
export class Program {
  readonly name: string;
  readonly exited: Promise<Outcome>;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #output = { stdout: '', stderr: '' };
  #running = true;

  constructor(command: string, args: string[], options: ProgramOptions = {}) {
    if (shuttingDown) throw new Error('the process is shutting down');
    this.name = options.name ?? basename(command);
    // In a group of its own, Ctrl-C does not reach it before we stop it in order.
    this.#child = spawn(command, args, { env: options.env, cwd: options.cwd, detached: true });
    const { pid } = this.#child;
    programs.add(this);
    tellReaper();

    for (const stream of ['stdout', 'stderr'] as const) {
      this.#child[stream].setEncoding('utf8').on('data', (text: string) => {
        this.#output[stream] += text;
        if (this.#output[stream].length > 2 * KEPT_OUTPUT) {
          this.#output[stream] = this.#output[stream].slice(-KEPT_OUTPUT);
        }
        options.onOutput?.(text);
      });
    }
    // A program may exit without reading its input; its exit code tells the rest.
    this.#child.stdin.on('error', () => undefined).end(options.stdin);
    this.#child.on('error', (error) => (this.#output.stderr += error.message));
    this.exited = new Promise((resolve) => {
      this.#child.once('close', (code) => {
        this.#running = false;
        programs.delete(this);
        tellReaper();
        resolve({ code: pid === undefined ? null : code, ...this.#output });
      });
    });
  }

  get pid(): number | undefined {
    return this.#child.pid;
  }

  get running(): boolean {
    return this.#running;
  }

  /** Standard output, then standard error. */
  logs(): string {
    return this.#output.stdout + this.#output.stderr;
  }

  /** An error that ends with the program's last lines. */
  failure(what: string): Error {
    const tail = this.logs().trimEnd().split('\n').slice(-20).join('\n');
    return new Error(`${this.name} ${what}:\n${tail}`);
  }

  /** Polls until `ready` holds. If it never does, the program is killed. */
  async waitUntil(ready: () => unknown, timeoutMs = 90_000): Promise<void> {
    try {
      await waitFor(`${this.name} to be ready`, () => !this.#running || ready(), { timeoutMs });
    } catch {
      await this.kill();
      throw this.failure(`was not ready within ${timeoutMs / 1000} s`);
    }
    if (!this.#running) throw this.failure('exited while starting');
  }

  /** SIGTERM, and SIGKILL if that is not enough. */
  async stop(): Promise<Outcome> {
    this.#child.kill('SIGTERM');
    const timer = setTimeout(() => void this.kill(), STOP_TIMEOUT_MS);
    return this.exited.finally(() => clearTimeout(timer));
  }

  kill(): Promise<Outcome> {
    try {
      if (this.#running && this.pid !== undefined) process.kill(-this.pid, 'SIGKILL');
    } catch {
      // It has just ended by itself.
    }
    return this.exited;
  }
}

/** Runs a program to its end and resolves to its standard output. Any exit code but 0 is an error. */
export async function run(command: string, args: string[], options?: ProgramOptions): Promise<string> {
  const program = new Program(command, args, options);
  const { code, stdout } = await program.exited;
  if (code !== 0) throw program.failure('failed');
  return stdout;
}

interface PortOptions {
  host?: string | undefined;
  /** Tried first. */
  preferred?: number | undefined;
}

const handedOut = new Set<number>();

/** A loopback port below the range of outgoing connections, which could take it before its server does. */
export async function freePort({ host = '127.0.0.1', preferred }: PortOptions = {}): Promise<number> {
  for (let attempt = 0; attempt < 100; attempt += 1) {
    const port = attempt === 0 && preferred ? preferred : randomInt(15_000, 32_000);
    if (handedOut.has(port) && port !== preferred) continue;
    handedOut.add(port);
    const free = await new Promise<boolean>((resolve) => {
      const probe = createServer().once('error', () => resolve(false));
      probe.listen(port, host, () => probe.close(() => resolve(true)));
    });
    if (free) return port;
  }
  throw new Error(`cannot listen on any port of ${host}`);
}
