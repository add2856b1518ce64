import http from 'node:http';
import https from 'node:https';
import { setTimeout as sleep } from 'node:timers/promises';
import { buildHeaders, getDefaultAgent } from 'unleash-client/lib/request.js';
import * as z from 'zod';
import { messageOf } from '../kube/errors.ts';
import { parseAnswer } from '../kube/exchange.ts';
import { log } from '../kube/log.ts';
import { AUTOPROVISION } from './registry.ts';
import {
  evaluatorOf,
  fingerprintOf,
  pickFlag,
  type ClusterContext,
  type Evaluator,
  type FlagDefinition,
} from './unleash-flags.ts';

export type { ClusterContext };

export interface UnleashOptions {
  /** The API root, such as https://unleash.example.com/api. */
  url: string;
  token?: string | undefined;
  intervalMs: number;
  /** Called when an answer may have changed. */
  onChange: () => void;
}

/** `none`: the server does not know the flag. `silent`: it has given no usable answer since start. */
export type UnleashAnswer = 'on' | 'off' | 'none' | 'silent';

interface Fetched {
  definition: FlagDefinition;
  etag: string | undefined;
}

const FIRST_ATTEMPT_MS = 1800;
const REQUEST_TIMEOUT_MS = 5000;
const MAX_ANSWER_BYTES = 64 * 1024 * 1024;
const CLIENT_SPEC_VERSION = '5.2.0';
const HINTS: Record<number, string> = {
  401: ': check UNLEASH_API_TOKEN',
  403: ': check that the URL ends in /api, and that UNLEASH_API_TOKEN is a backend token',
  404: ': check that the URL ends in /api',
};

/**
 * The Autoprovision flag of an Unleash server, as of its last usable answer.
 *
 * The client library evaluates the flag, but the polling is ours: the library's stops for good on 401,
 * backs off to eleven intervals on 503, accepts an empty list, and cannot cancel a request.
 */
export class UnleashSource {
  /** Resolves on the first answer or failure, and within 2 s. */
  readonly firstAttempt: Promise<void>;
  readonly #options: UnleashOptions;
  readonly #url: URL;
  readonly #stop = new AbortController();
  #fetched: Fetched | undefined;
  #current: { fingerprint: string; evaluate: Evaluator } | undefined;
  #answeredAt: number | undefined;
  #error: string | undefined;

  constructor(options: UnleashOptions) {
    if (!z.url({ protocol: /^https?$/ }).safeParse(options.url).success) {
      throw new Error('the Unleash URL must look like https://unleash.example.com/api');
    }
    this.#options = options;
    this.#url = new URL(options.url);
    this.#url.pathname = `${this.#url.pathname.replace(/\/+$/, '')}/client/features`;
    const firstPoll = this.#poll();
    this.firstAttempt = Promise.race([firstPoll, sleep(FIRST_ATTEMPT_MS, undefined, { ref: false })]);
    void firstPoll.then(() => this.#keepPolling());
  }

  /** Why the last poll failed, if it did. */
  get error(): string | undefined {
    return this.#error;
  }

  answer(cluster: ClusterContext): UnleashAnswer {
    return this.#current?.evaluate(cluster) ?? 'silent';
  }

  /** The time since the last usable answer. */
  ageMs(): number | undefined {
    return this.#answeredAt === undefined ? undefined : performance.now() - this.#answeredAt;
  }

  stop(): void {
    this.#stop.abort();
  }

  async #keepPolling(): Promise<void> {
    const { signal } = this.#stop;
    while (await sleep(this.#options.intervalMs, true, { signal }).catch(() => false)) await this.#poll();
  }

  async #poll(): Promise<void> {
    try {
      this.#fetched = await this.#fetch();
      this.#answeredAt = performance.now();
      await this.#adopt(this.#fetched.definition);
      if (this.#error) log.info('Unleash answers again');
      this.#error = undefined;
    } catch (error) {
      if (this.#stop.signal.aborted) return;
      const cause = messageOf(error);
      if (cause !== this.#error) {
        log.warn(
          { server: this.#url.host },
          `cannot read flags from Unleash; clusters keep theirs: ${cause}`,
        );
      }
      this.#error = cause;
    }
  }

  async #adopt(definition: FlagDefinition): Promise<void> {
    const now = new Date();
    const fingerprint = fingerprintOf(definition, now);
    if (fingerprint === this.#current?.fingerprint) return;
    this.#current = { fingerprint, evaluate: await evaluatorOf(definition, now) };
    if (!this.#stop.signal.aborted) this.#options.onChange();
  }

  async #fetch(): Promise<Fetched> {
    const timeout = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
    try {
      return await this.#read(await this.#request(timeout));
    } catch (error) {
      if (!timeout.aborted) throw error;
      throw new Error(`no answer within ${REQUEST_TIMEOUT_MS / 1000} s`, { cause: error });
    }
  }

  #request(timeout: AbortSignal): Promise<http.IncomingMessage> {
    // A token that came from a file ends in a newline.
    const token = this.#options.token?.trim();
    const headers = buildHeaders({
      appName: 'autoprovision',
      etag: this.#fetched?.etag,
      interval: this.#options.intervalMs,
      specVersionSupported: CLIENT_SPEC_VERSION,
      custom: token ? { authorization: token } : {},
    });
    const { get } = this.#url.protocol === 'https:' ? https : http;
    return new Promise((resolve, reject) => {
      const options = { headers, agent: getDefaultAgent(this.#url), signal: this.#stop.signal };
      const request = get(this.#url, options, resolve).on('error', reject);
      timeout.addEventListener('abort', () => request.destroy());
    });
  }

  async #read(response: http.IncomingMessage): Promise<Fetched> {
    const body = await readBody(response);
    const { statusCode = 0, headers } = response;
    if (statusCode === 304 && this.#fetched) return this.#fetched;
    // The body of a refusal stays out of the log: a proxy may echo the token in it.
    if (statusCode !== 200) throw new Error(`HTTP status ${statusCode}${HINTS[statusCode] ?? ''}`);
    if (headers['content-type']?.startsWith('text/html')) throw new Error(`got a web page${HINTS[404]}`);
    return { definition: pickFlag(parseAnswer(body), AUTOPROVISION), etag: headers.etag };
  }
}

async function readBody(response: AsyncIterable<Buffer>): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of response) {
    size += chunk.length;
    if (size > MAX_ANSWER_BYTES) throw new Error(`the answer is larger than ${MAX_ANSWER_BYTES} bytes`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}
