import { buildHeaders, getDefaultAgent } from 'unleash-client/lib/request.js';
import * as z from 'zod';
import { retryAfterMs } from '../util/backoff.ts';
import type { Clock } from '../util/clock.ts';
import { messageOf } from '../util/errors.ts';
import { parseAnswer } from '../util/json.ts';
import { log } from '../util/log.ts';
import { askWeb, type WebAnswer } from '../util/web.ts';
import { AUTOPROVISION } from './registry.ts';
import {
  evaluatorOf,
  fingerprintOf,
  pickFlag,
  type ClusterContext,
  type Evaluator,
  type FlagDefinition,
} from './unleash-flags.ts';

export interface UnleashOptions {
  /** The API root, such as https://unleash.example.com/api. */
  url: string;
  token?: string | undefined;
  intervalMs: number;
  clock: Clock;
  /** Called when an answer may have changed. */
  onChange: () => void;
}

/** `none`: the server does not know the flag. `silent`: it has given no usable answer since start. */
export type UnleashAnswer = 'on' | 'off' | 'none' | 'silent';

const FIRST_ATTEMPT_MS = 1800;
const REQUEST_TIMEOUT_MS = 5000;
const CLIENT_SPEC_VERSION = '5.2.0';
const REDIRECTED = ': give the URL that it redirects to';
const HINTS: Record<number, string> = {
  301: REDIRECTED,
  308: REDIRECTED,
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
  #fetched: { definition: FlagDefinition; etag: string | undefined } | undefined;
  #current: { fingerprint: string; evaluate: Evaluator } | undefined;
  #answeredAt: number | undefined;
  #error: string | undefined;
  /** The wait that the latest answer asked for in its Retry-After header. */
  #retryAfterMs = 0;

  constructor(options: UnleashOptions) {
    if (!z.url({ protocol: /^https?$/ }).safeParse(options.url).success) {
      throw new Error('the Unleash URL must look like https://unleash.example.com/api');
    }
    this.#options = options;
    this.#url = new URL(options.url);
    this.#url.pathname = `${this.#url.pathname.replace(/(?<!\/)\/+$/, '')}/client/features`;
    const firstPoll = this.#poll();
    this.firstAttempt = Promise.race([firstPoll, options.clock.sleep(FIRST_ATTEMPT_MS, { ref: false })]);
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
    return this.#answeredAt === undefined ? undefined : this.#options.clock.monotonic() - this.#answeredAt;
  }

  stop(): void {
    this.#stop.abort();
  }

  async #keepPolling(): Promise<void> {
    const { signal } = this.#stop;
    while (!signal.aborted) {
      const waitMs = Math.max(this.#options.intervalMs, this.#retryAfterMs);
      await this.#options.clock.sleep(waitMs, { signal }).catch(() => undefined);
      await this.#poll();
    }
  }

  async #poll(): Promise<void> {
    try {
      this.#retryAfterMs = 0;
      const answer = await this.#request();
      this.#retryAfterMs = retryAfterMs(answer.headers['retry-after'], this.#options.clock.now()) ?? 0;
      const definition = this.#accept(answer);
      this.#answeredAt = this.#options.clock.monotonic();
      await this.#adopt(definition);
      if (this.#error) log.info('Unleash answers again');
      this.#error = undefined;
    } catch (error) {
      if (this.#stop.signal.aborted) return;
      const cause = messageOf(error);
      if (cause !== this.#error) {
        const server = this.#url.host;
        log.warn({ server }, `cannot read flags from Unleash; clusters keep theirs: ${cause}`);
      }
      this.#error = cause;
    }
  }

  async #adopt(definition: FlagDefinition): Promise<void> {
    const now = new Date(this.#options.clock.now());
    const fingerprint = fingerprintOf(definition, now);
    if (fingerprint === this.#current?.fingerprint) return;
    this.#current = { fingerprint, evaluate: await evaluatorOf(definition, now) };
    if (!this.#stop.signal.aborted) this.#options.onChange();
  }

  #request(): Promise<WebAnswer> {
    // A token that came from a file ends in a newline.
    const token = this.#options.token?.trim();
    const headers = buildHeaders({
      appName: 'autoprovision',
      etag: this.#fetched?.etag,
      interval: this.#options.intervalMs,
      specVersionSupported: CLIENT_SPEC_VERSION,
      custom: token ? { authorization: token } : {},
    });
    return askWeb({
      url: this.#url,
      headers,
      agent: getDefaultAgent(this.#url),
      timeoutMs: REQUEST_TIMEOUT_MS,
      signal: this.#stop.signal,
      clock: this.#options.clock,
    });
  }

  #accept({ status, headers, text }: WebAnswer): FlagDefinition {
    if (status === 304 && this.#fetched) return this.#fetched.definition;
    // The body of a refusal stays out of the log: a proxy may echo the token in it.
    if (status !== 200) throw new Error(`HTTP status ${status}${HINTS[status] ?? ''}`);
    if (headers['content-type']?.startsWith('text/html')) throw new Error(`got a web page${HINTS[404]}`);
    this.#fetched = { definition: pickFlag(parseAnswer(text), AUTOPROVISION), etag: headers.etag };
    return this.#fetched.definition;
  }
}
