import type { EventEmitter } from 'node:events';
import type { OutgoingHttpHeaders } from 'node:http';

/** One request, as the part of an HTTP/2 stream that we use. It emits `response`, `data`, `error` and last `close`. */
export interface Stream extends EventEmitter {
  readonly sentHeaders: OutgoingHttpHeaders;
  /** Zero, unless the stream was cut short. */
  readonly rstCode: number;
  end(payload?: string): void;
  pause(): void;
  resume(): void;
  close(code: number): void;
}

export interface RequestHead {
  method: string;
  path: string;
  headers: OutgoingHttpHeaders;
}

/** The request was not carried out, and can be sent again. One that crosses the server's GOAWAY frame ends so. */
export class RequestRefused extends Error {}
