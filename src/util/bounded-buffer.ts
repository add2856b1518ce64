import { LimitExceeded } from './errors.ts';

/** The memory that one server's unfinished answers may use. All of its buffers draw on the same budget. */
export interface ByteBudget {
  /** The limit for one answer, or for one watch event. */
  readonly eachBytes: number;
  freeBytes: number;
}

const NOTHING = Buffer.alloc(0);
/** An answer up to this size is accepted even when other answers have used up the budget. */
const SMALL_BYTES = 512 * 1024;

/** Collects the chunks of one message. They are copied, since a tiny chunk can keep a large buffer alive. */
export class BoundedBuffer {
  readonly #what: string;
  readonly #budget: ByteBudget;
  #buffer: Buffer = NOTHING;
  #size = 0;

  constructor(what: string, budget: ByteBudget) {
    this.#what = what;
    this.#budget = budget;
  }

  add(chunk: Buffer): void {
    const size = this.#size + chunk.length;
    const { eachBytes, freeBytes } = this.#budget;
    if (size > eachBytes) throw new LimitExceeded(`${this.#what} is larger than ${eachBytes} bytes`);
    if (size > SMALL_BYTES && chunk.length > freeBytes) {
      throw new LimitExceeded(`${this.#what} is larger than the others leave room for`);
    }

    if (this.#size === 0) {
      this.#buffer = chunk;
    } else {
      if (size > this.#buffer.length) this.#grow(Math.min(eachBytes, 2 * size));
      chunk.copy(this.#buffer, this.#size);
    }
    this.#budget.freeBytes -= chunk.length;
    this.#size = size;
  }

  /** Returns the content, empties the buffer, and gives its bytes back to the budget. */
  take(): Buffer {
    const message = this.#buffer.subarray(0, this.#size);
    this.#budget.freeBytes += this.#size;
    this.#buffer = NOTHING;
    this.#size = 0;
    return message;
  }

  /** Adds a chunk of a stream of lines, and calls `onLine` for each line that is now complete. */
  addLines(chunk: Buffer, onLine: (line: string) => void): void {
    let start = 0;
    for (let end = chunk.indexOf('\n'); end >= 0; end = chunk.indexOf('\n', start)) {
      this.add(chunk.subarray(start, end));
      start = end + 1;
      const line = this.take().toString();
      if (line) onLine(line);
    }
    if (start < chunk.length) this.add(chunk.subarray(start));
  }

  #grow(capacity: number): void {
    const grown = Buffer.allocUnsafe(capacity);
    this.#buffer.copy(grown, 0, 0, this.#size);
    this.#buffer = grown;
  }
}
