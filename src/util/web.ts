// Plain HTTP, for services that we use without an SDK. Not `fetch`, which takes no proxy on Node 20.
import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import { HttpsProxyAgent } from 'https-proxy-agent';
import { getProxyForUrl } from 'proxy-from-env';
import { BoundedBuffer } from './bounded-buffer.ts';
import type { Clock } from './clock.ts';
import { withDeadline } from './deadline.ts';

export interface WebRequest {
  url: URL;
  method?: string;
  headers?: http.OutgoingHttpHeaders;
  body?: string | undefined;
  /** For a request that does not go through HTTPS_PROXY. */
  agent?: http.Agent | undefined;
  timeoutMs: number;
  signal?: AbortSignal | undefined;
  clock?: Clock | undefined;
}

export interface WebAnswer {
  status: number;
  headers: http.IncomingHttpHeaders;
  text: string;
}

const MAX_ANSWER_BYTES = 64 * 1024 * 1024;

/** Follows no redirect, which would take the credentials elsewhere. The timeout covers the body too. */
export function askWeb({ timeoutMs, signal: stop, clock, ...request }: WebRequest): Promise<WebAnswer> {
  return withDeadline(timeoutMs, stop, (signal) => send(request, signal), clock);
}

async function send(request: Omit<WebRequest, 'timeoutMs'>, signal: AbortSignal): Promise<WebAnswer> {
  const { url, body, ...options } = request;
  const isSecure = url.protocol === 'https:';
  const proxy = isSecure && getProxyForUrl(url.href);
  // A request that still waits for its tunnel ignores its signal, so the tunnel and the wait get it too.
  const agent = proxy ? new HttpsProxyAgent(proxy, { signal }) : options.agent;
  const call = (isSecure ? https : http).request(url, { ...options, agent, signal });
  // Once there is a response, reading its body reports the same error.
  call.on('error', () => undefined).end(body);
  const [response] = (await once(call, 'response', { signal })) as [http.IncomingMessage];
  const answer = new BoundedBuffer('the answer', { eachBytes: MAX_ANSWER_BYTES, freeBytes: Infinity });
  for await (const chunk of response as AsyncIterable<Buffer>) answer.add(chunk);
  return { status: response.statusCode ?? 0, headers: response.headers, text: answer.take().toString() };
}
