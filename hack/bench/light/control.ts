// What the benchmark and the process of the light guests tell each other.
import * as z from 'zod';

export const GuestSpec = z.object({
  port: z.number(),
  tls: z.object({ ca: z.string(), cert: z.string(), key: z.string() }),
  issuer: z.string(),
  tokenKey: z.string(),
});
export type GuestSpec = z.infer<typeof GuestSpec>;

/** The resource of each write that the operator has made to any guest, oldest first. */
export const Writes = z.array(z.string());
