import { createHash } from 'node:crypto';
import { unescapeBuffer } from 'node:querystring';
import { gunzipSync, gzipSync } from 'node:zlib';
import { UserDataError } from './errors.ts';

/** This is twice the largest size of a Secret. */
const MAX_UNPACKED_BYTES = 2 * 1024 * 1024;
/** Where a gzip header names the system that wrote it. */
const GZIP_OS_BYTE = 9;

declare module 'querystring' {
  /** Unlike decodeURIComponent, it takes bytes that are not UTF-8. */
  function unescapeBuffer(text: string): Buffer;
}

export function dataUrl(content: string | Buffer): string {
  return `data:;base64,${Buffer.from(content).toString('base64')}`;
}

/** Undefined for a URL of another scheme. */
export function readDataUrl(url: string): Buffer | undefined {
  const [prefix] = /^data:[^,]*,/.exec(url) ?? [];
  if (!prefix) return undefined;
  const bytes = unescapeBuffer(url.slice(prefix.length));
  return prefix.endsWith(';base64,') ? Buffer.from(bytes.toString(), 'base64') : bytes;
}

/** Gives the same bytes on every operating system, so that the operator's replicas agree. */
export function gzip(content: string | Buffer): Buffer {
  const packed = gzipSync(content);
  packed[GZIP_OS_BYTE] = 0xff;
  return packed;
}

export function gunzip(packed: Buffer): Buffer {
  try {
    return gunzipSync(packed, { maxOutputLength: MAX_UNPACKED_BYTES });
  } catch (error) {
    throw new UserDataError(`compressed content is damaged, or above ${MAX_UNPACKED_BYTES} bytes`, {
      cause: error,
    });
  }
}

/** Formats the hash as Ignition expects it. Every 3.x version knows this algorithm. */
export function sha512(content: string): string {
  return `sha512-${createHash('sha512').update(content).digest('hex')}`;
}
