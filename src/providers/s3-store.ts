import { AwsClient } from 'aws4fetch';
import { XMLParser } from 'fast-xml-parser';
import * as z from 'zod';
import type { PayloadStore } from '../bootstrap/store.ts';
import { digest } from '../kube/digest.ts';
import { messageOf } from '../kube/errors.ts';

export interface S3Options {
  /** Of the bucket, in either style: https://bucket.host or https://host/bucket. */
  url: string;
  region: string;
  accessKeyID: string;
  secretAccessKey: string;
  /** Of every key, with its last slash. */
  prefix: string;
  signal?: AbortSignal;
}

const TIMEOUT_MS = 15_000;
/** A link is dated back from its expiry by this much, so that it does not depend on when it is made. */
const LINK_SECONDS = 24 * 3600;
const PROBE = 'privacy-probe';

const xml = new XMLParser({ parseTagValue: false, isArray: (name) => name === 'Contents' });
const Listing = z.object({
  ListBucketResult: z.object({
    Contents: z.array(z.object({ Key: z.string(), LastModified: z.string() })).default([]),
    NextContinuationToken: z.string().optional(),
  }),
});

/** A folder in a bucket of any S3-compatible service. */
export class S3Store implements PayloadStore {
  readonly id: string;
  readonly #options: S3Options;
  readonly #bucket: string;
  readonly #signer: AwsClient;

  constructor(options: S3Options) {
    const { url, region, accessKeyID: accessKeyId, secretAccessKey, prefix } = options;
    this.id = digest([url, region, accessKeyId, secretAccessKey, prefix]);
    this.#options = options;
    this.#bucket = url.replace(/\/$/, '');
    this.#signer = new AwsClient({ accessKeyId, secretAccessKey, region, service: 's3' });
  }

  async put(name: string, payload: string): Promise<void> {
    // With something harmless, so that a payload is not public even for a moment.
    await this.#signed('PUT', this.#url(PROBE), PROBE);
    const anonymous = await this.#send(new Request(this.#url(PROBE)));
    await this.delete(PROBE);
    if (anonymous.ok) throw new Error(`anyone can read from ${this.#bucket}; make the bucket private`);
    if (![400, 401, 403, 404].includes(anonymous.status)) {
      throw new Error(
        `cannot tell whether ${this.#bucket} is private: an anonymous read got status ${anonymous.status}`,
      );
    }
    await this.#signed('PUT', this.#url(name), payload);
  }

  async link(name: string, expiresAt: number): Promise<string> {
    const datetime = new Date(expiresAt - LINK_SECONDS * 1000).toISOString().replace(/[-:]|\.\d+/g, '');
    const url = `${this.#url(name)}?X-Amz-Expires=${LINK_SECONDS}`;
    return (await this.#signer.sign(url, { aws: { signQuery: true, datetime } })).url;
  }

  async list(): Promise<{ name: string; storedAt: number }[]> {
    const { prefix } = this.#options;
    const query = new URLSearchParams({ 'list-type': '2', prefix });
    const objects = [];
    for (;;) {
      const answer = await this.#signed('GET', `${this.#bucket}?${query.toString()}`);
      const { Contents, NextContinuationToken } = Listing.parse(xml.parse(answer)).ListBucketResult;
      objects.push(...Contents.filter(({ Key }) => Key.startsWith(prefix)));
      if (!NextContinuationToken) break;
      query.set('continuation-token', NextContinuationToken);
    }
    return objects.map(({ Key, LastModified }) => ({
      name: Key.slice(prefix.length),
      storedAt: Date.parse(LastModified),
    }));
  }

  async delete(name: string): Promise<void> {
    await this.#signed('DELETE', this.#url(name));
  }

  #url(name: string): string {
    return `${this.#bucket}/${this.#options.prefix}${encodeURIComponent(name)}`;
  }

  async #signed(method: string, url: string, body?: string): Promise<string> {
    const { ok, status, text } = await this.#send(await this.#signer.sign(url, { method, body }));
    if (ok) return text;
    // The rest of an error can quote the signed request.
    const code = /<Code>(\w+)<\/Code>/.exec(text)?.[1] ?? '';
    throw new Error(`${this.#bucket} answers ${method} with ${status} ${code}`.trim());
  }

  async #send(request: Request): Promise<{ ok: boolean; status: number; text: string }> {
    const { signal: stop } = this.#options;
    const signal = AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), ...(stop ? [stop] : [])]);
    try {
      const response = await fetch(request, { signal, redirect: 'manual' });
      return { ok: response.ok, status: response.status, text: await response.text() };
    } catch (error) {
      const cause = error instanceof Error ? (error.cause ?? error) : error;
      throw new Error(`cannot reach ${this.#bucket}: ${messageOf(cause)}`, { cause: error });
    }
  }
}
