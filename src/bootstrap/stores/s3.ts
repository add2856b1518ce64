import { AwsV4Signer } from 'aws4fetch';
import { XMLParser } from 'fast-xml-parser';
import * as z from 'zod';
import type { Clock } from '../../util/clock.ts';
import { digest } from '../../util/digest.ts';
import { messageOf } from '../../util/errors.ts';
import { askWeb, type WebAnswer, type WebRequest } from '../../util/web.ts';
import type { PayloadStore } from './store.ts';

export interface S3Options {
  /** The bucket's URL, in either style: https://bucket.host or https://host/bucket. */
  url: string;
  region: string;
  accessKeyID: string;
  secretAccessKey: string;
  /** The start of every key, including the final slash. */
  prefix: string;
  clock: Clock;
  signal?: AbortSignal;
}

const TIMEOUT_MS = 15_000;
/** A link is dated back from its expiry by this much, so that it does not depend on when it is made. */
const LINK_SECONDS = 24 * 3600;
const PROBE = 'privacy-probe';
/** Services refuse an unsigned read with these statuses. Any other failure says nothing about who may read. */
const REFUSALS = [400, 401, 403, 404];

type SignerOptions = ConstructorParameters<typeof AwsV4Signer>[0];

const Region = z.string().regex(/^[-a-z0-9]{1,32}$/);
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

  constructor(options: S3Options) {
    const { url, region, accessKeyID, secretAccessKey, prefix } = options;
    this.id = digest([url, region, accessKeyID, secretAccessKey, prefix]);
    this.#options = options;
    this.#bucket = url.replace(/\/$/, '');
  }

  async put(name: string, payload: string): Promise<void> {
    await this.#checkIsPrivate();
    await this.#signed('PUT', this.#url(name), payload);
  }

  async link(name: string, expiresAt: number): Promise<string> {
    const datetime = new Date(expiresAt - LINK_SECONDS * 1000).toISOString().replace(/[-:]|\.\d+/g, '');
    const url = `${this.#url(name)}?X-Amz-Expires=${LINK_SECONDS}`;
    return (await this.#sign({ url, signQuery: true, datetime })).url.href;
  }

  async list(): Promise<{ name: string; storedAt: number }[]> {
    const { prefix } = this.#options;
    const query = new URLSearchParams({ 'list-type': '2', prefix });
    const objects = [];
    for (;;) {
      const answer = await this.#signed('GET', `${this.#bucket}?${query.toString()}`);
      const { Contents, NextContinuationToken } = Listing.parse(xml.parse(answer)).ListBucketResult;
      for (const { Key, LastModified } of Contents.filter(({ Key }) => Key.startsWith(prefix))) {
        objects.push({ name: Key.slice(prefix.length), storedAt: Date.parse(LastModified) });
      }
      if (!NextContinuationToken) return objects;
      query.set('continuation-token', NextContinuationToken);
    }
  }

  async delete(name: string): Promise<void> {
    await this.#signed('DELETE', this.#url(name));
  }

  #url(name: string): string {
    return `${this.#bucket}/${this.#options.prefix}${encodeURIComponent(name)}`;
  }

  /** Tries an anonymous read of a harmless object, so that a real payload is not public even for a moment. */
  async #checkIsPrivate(): Promise<void> {
    const url = this.#url(PROBE);
    await this.#signed('PUT', url, PROBE);
    const { status } = await this.#send({ url: new URL(url) });
    await this.delete(PROBE);
    if (REFUSALS.includes(status)) return;
    if (isSuccess(status)) throw new Error(`anyone can read from ${this.#bucket}; make the bucket private`);
    throw new Error(`cannot tell whether ${this.#bucket} is private: an anonymous read got status ${status}`);
  }

  #sign(
    request: Pick<SignerOptions, 'url' | 'method' | 'signQuery' | 'datetime'>,
  ): ReturnType<AwsV4Signer['sign']> {
    const { region, accessKeyID: accessKeyId, secretAccessKey } = this.#options;
    return new AwsV4Signer({ ...request, accessKeyId, secretAccessKey, region, service: 's3' }).sign();
  }

  async #signed(method: string, url: string, body?: string): Promise<string> {
    const signed = await this.#sign({ url, method });
    const answer = await this.#send({
      url: signed.url,
      method,
      headers: Object.fromEntries(signed.headers),
      body,
    });
    if (isSuccess(answer.status)) return answer.text;
    throw new Error(`${this.#bucket} answers ${method} with ${this.#explain(answer)}`);
  }

  /** Reports only the status, code and region, because the rest of an error can quote the signed request. */
  #explain({ status, headers, text }: WebAnswer): string {
    const code = /<Code>(\w+)<\/Code>/.exec(text)?.[1] ?? '';
    const region = Region.safeParse(headers['x-amz-bucket-region']).data;
    const isElsewhere = region && (status === 301 || region !== this.#options.region);
    const advice = isElsewhere ? `: the bucket is in ${region}, so name that in the url and the region` : '';
    return `${status} ${code}`.trim() + advice;
  }

  async #send(request: Pick<WebRequest, 'url' | 'method' | 'headers' | 'body'>): Promise<WebAnswer> {
    try {
      const { signal, clock } = this.#options;
      return await askWeb({ ...request, timeoutMs: TIMEOUT_MS, signal, clock });
    } catch (error) {
      throw new Error(`cannot reach ${this.#bucket}: ${messageOf(error)}`, { cause: error });
    }
  }
}

function isSuccess(status: number): boolean {
  return status >= 200 && status < 300;
}
