import { createHash } from 'node:crypto';
import type { UserData } from '../contracts/userdata.ts';
import type { PayloadStore } from './stores/store.ts';

/** A tenant can have payloads made at will, so their number is capped. */
const MAX_PAYLOADS = 64;
/** The bucket may hold other things. */
const PAYLOAD_NAME = /^\d+-[0-9a-f]{64}$/;

export interface Packing {
  /** Equal for userdata that differs in its token alone. */
  stamp: string;
  limitBytes: number;
  /** When the token expires. A link is of no use after that, and ends with it. */
  expiresAt: number;
  /** Asked only if a store is needed. */
  store(): Promise<PayloadStore | undefined>;
}

export interface Packed {
  text: string;
  /** The name in the store that `text` points to. */
  payload?: string;
}

export class TooLarge extends Error {
  override name = 'TooLarge';
}

/** The first form that fits: as it is, compressed, or a pointer to a stored payload. */
export async function pack(userData: UserData, packing: Packing): Promise<Packed> {
  const { stamp, limitBytes, expiresAt } = packing;
  const fits = (text: string): boolean => Buffer.byteLength(text) <= limitBytes;
  const plain = userData.stamped(stamp);
  if (fits(plain)) return { text: plain };
  const compressed = userData.compressed(stamp);
  if (fits(compressed)) return { text: compressed };

  const store = await packing.store();
  if (!store) {
    const sizes = `${Buffer.byteLength(plain)} bytes, or ${Buffer.byteLength(compressed)} compressed`;
    throw new TooLarge(`the userdata is ${sizes}; the limit is ${limitBytes}, and no payloadStore is set`);
  }
  const content = userData.text();
  const payload = `${expiresAt}-${createHash('sha256').update(content).digest('hex')}`;
  const text = userData.pointer(stamp, await store.link(payload, expiresAt));
  if (!fits(text)) {
    throw new TooLarge(`even a pointer is ${Buffer.byteLength(text)} bytes; the limit is ${limitBytes}`);
  }
  await store.put(payload, content);
  return { text, payload };
}

/** Removes payloads whose links have expired. Others stay, since a machine may be booting from them. */
export async function sweep(store: PayloadStore, current: string[], now: number): Promise<void> {
  const superseded = (await store.list())
    .filter(({ name }) => PAYLOAD_NAME.test(name) && !current.includes(name))
    .sort((a, b) => b.storedAt - a.storedAt);
  for (const [newer, { name }] of superseded.entries()) {
    const isLinked = Number.parseInt(name) > now;
    if (!isLinked || newer >= MAX_PAYLOADS) await store.delete(name);
  }
}
