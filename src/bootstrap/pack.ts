import { createHash } from 'node:crypto';
import type { UserData } from '../contracts/userdata.ts';
import type { PayloadStore } from './stores/store.ts';

/** A tenant can cause any number of payloads (userdata kept in a store) to be made, so their number is capped. */
const MAX_PAYLOADS = 64;
/** Only objects with such a name are ours. The bucket may contain others. */
const PAYLOAD_NAME = /^\d+-[0-9a-f]{64}$/;

export interface Packing {
  /** Equal for userdata that differs in its token alone. */
  stamp: string;
  limitBytes: number;
  /** When the join token expires. A link to the payload is useless after that, and expires at the same time. */
  expiresAt: number;
  /** Called only if the userdata is too large even when compressed. */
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

/** Returns the first form that fits the limit: plain, compressed, or a pointer to a payload in the store. */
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
