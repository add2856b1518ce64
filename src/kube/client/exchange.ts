import http2 from 'node:http2';
import * as z from 'zod';
import { retryAfterMs } from '../../util/backoff.ts';
import type { CpuShare } from '../../util/cpu-share.ts';
import { redact } from '../../util/redact.ts';
import { jsonText } from '../../util/schemas.ts';
import type { ConnectionPool } from './connections.ts';
import { ApiError } from './errors.ts';
import { secretsOfRequest } from './secrets.ts';
import { RequestRefused } from './stream.ts';

export interface Request {
  method: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  path: string;
  headers?: Record<string, string>;
  body?: unknown;
  /** The request is rare, and it or its answer is large. */
  isBulk?: boolean | undefined;
  /** The time allowed for the whole answer. */
  timeoutMs: number;
  /** For a stream: how long it may last once it has begun within `timeoutMs`. */
  lifetimeMs?: number;
  /** For a stream: called once it has begun. */
  onBegin?: () => void;
  /** Called with the answer's Date header. */
  onDate?: (date: string | undefined) => void;
  /** For a stream: reading it counts against this share. Past the share, HTTP/2 flow control slows the server. */
  share?: CpuShare | undefined;
  signal?: AbortSignal | undefined;
}

const USUAL_HEADERS = {
  accept: 'application/json',
  'content-type': 'application/json',
  'user-agent': 'autoprovision',
};
const MAX_ERROR_BYTES = 64 * 1024;
const Status = jsonText(z.object({ message: z.string() }));

/**
 * Sends one request and hands each chunk of a successful answer to `onChunk`, which may throw to end it.
 * Resolves when the answer has arrived whole.
 */
export async function exchange(
  pool: ConnectionPool,
  request: Request,
  onChunk: (chunk: Buffer) => void,
): Promise<void> {
  const { method, path, body, signal, timeoutMs, lifetimeMs, share } = request;
  const { clock } = pool;
  signal?.throwIfAborted();
  const payload = body === undefined ? undefined : JSON.stringify(body);
  const stream = await pool.open(method, path, { ...USUAL_HEADERS, ...request.headers }, request.isBulk);

  return new Promise((resolve, reject) => {
    let status = 0;
    let refusal = '';
    let askedMs: number | undefined;
    let failed = false;
    const succeeded = (): boolean => status >= 200 && status < 300;
    const redacted = (message: string): string =>
      redact(message, secretsOfRequest(path, body, stream.sentHeaders.authorization));
    const fail = (error: unknown): void => {
      failed = true;
      reject(error instanceof Error ? error : new Error(String(error)));
      stream.close(http2.constants.NGHTTP2_CANCEL);
    };
    /** What a listener throws would otherwise end the process, and leave this request unsettled. */
    const guarded =
      <Args extends unknown[]>(listener: (...args: Args) => void) =>
      (...args: Args): void => {
        try {
          listener(...args);
        } catch (error) {
          fail(error);
        }
      };
    const abort = (): void => fail(signal?.reason);
    let timer = clock.after(timeoutMs, () => fail(new Error(`no answer within ${timeoutMs / 1000} s`)));
    signal?.addEventListener('abort', abort);

    const onData = (chunk: Buffer): void => {
      if (!succeeded()) {
        if (refusal.length < MAX_ERROR_BYTES) refusal += chunk.toString();
        return;
      }
      if (failed) return;
      try {
        if (share) share.runNow(() => onChunk(chunk));
        else onChunk(chunk);
      } catch (error) {
        // A watch reports an API error as an event, and that can quote secrets too.
        if (error instanceof ApiError) error.message = redacted(error.message);
        fail(error);
      }
      if (!share?.pause) return;
      stream.pause();
      void share.pause.then(() => stream.resume());
    };
    const onResponse = (headers: http2.IncomingHttpHeaders & http2.IncomingHttpStatusHeader): void => {
      status = headers[':status'] ?? 0;
      request.onDate?.(headers.date);
      askedMs = retryAfterMs(headers['retry-after'], clock.now());
      if (lifetimeMs && succeeded()) {
        timer.cancel();
        timer = clock.after(lifetimeMs, () => fail(new Error('the server did not end the stream in time')));
        request.onBegin?.();
      }
      // Node can emit 'data' ahead of 'response', so the body is read only once its status is known.
      stream.on('data', guarded(onData));
    };
    // If the request was never sent, `cause` is the connection's own error, which is the informative one.
    const onError = (error: Error): void => {
      const isUnread = status === 0 && stream.rstCode === http2.constants.NGHTTP2_REFUSED_STREAM;
      fail(isUnread ? new RequestRefused('the server refused the request') : (error.cause ?? error));
    };
    const onClose = (): void => {
      timer.cancel();
      signal?.removeEventListener('abort', abort);
      if (status === 0 || stream.rstCode !== 0) reject(new Error('the connection closed before the answer'));
      else if (succeeded()) resolve();
      else {
        const cause = Status.safeParse(refusal).data?.message ?? `HTTP status ${status}`;
        reject(new ApiError(status, redacted(cause), askedMs));
      }
    };
    stream.on('response', guarded(onResponse)).on('error', guarded(onError)).on('close', guarded(onClose));

    if (signal?.aborted) abort();
    else if (method !== 'GET') stream.end(payload);
  });
}
