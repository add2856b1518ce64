import { open } from 'node:fs/promises';
import * as z from 'zod';
import type { Cluster } from '../../src/sandbox/servers/cluster.ts';
import { jsonText } from '../../src/util/schemas.ts';

const Deletion = z.object({
  userAgent: z.string(),
  requestReceivedTimestamp: z.string().transform((time) => Date.parse(time)),
  objectRef: z.object({
    resource: z.string(),
    namespace: z.string().default(''),
    name: z.string().default(''),
  }),
  responseStatus: z.object({ code: z.number() }),
});
export type Deletion = z.infer<typeof Deletion>;

/** Follows an API server's audit log. */
export class AuditTail {
  readonly #path: string;
  #offset = 0;

  constructor({ auditLog }: Cluster) {
    this.#path = auditLog;
  }

  /** What the operator has deleted since the last call. */
  async deletions(): Promise<Deletion[]> {
    const file = await open(this.#path);
    try {
      const { size } = await file.stat();
      // The API server starts a new file at 100 MB.
      if (size < this.#offset) this.#offset = 0;
      const { buffer } = await file.read({
        buffer: Buffer.alloc(size - this.#offset),
        position: this.#offset,
      });
      const whole = buffer.subarray(0, buffer.lastIndexOf('\n') + 1);
      this.#offset += whole.length;
      return whole
        .toString()
        .split('\n')
        .filter((line) => line.includes('"verb":"delete') && line.includes('"userAgent":"autoprovision"'))
        .map((line) => jsonText(Deletion).parse(line))
        .filter(({ responseStatus }) => responseStatus.code < 300);
    } finally {
      await file.close();
    }
  }
}
