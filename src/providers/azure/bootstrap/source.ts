// The file through which the operator tells the server what to serve.
import { readFileSync } from 'node:fs';
import * as z from 'zod';
import { readUserData } from '../../../bootstrap/userdata.ts';
import { KubernetesVersion } from '../../../kube/client/version.ts';
import { jsonText } from '../../../util/schemas.ts';
import { timestamp } from '../../../util/text.ts';
import { Refusal } from './profile.ts';
import type { JoinData } from './reply.ts';

const Joinable = z.object({ userData: z.string(), version: KubernetesVersion, tokenExpiresAt: z.number() });
export type Joinable = z.infer<typeof Joinable>;

const Served = z.union([
  Joinable,
  /** Why no VM should be launched now. */
  z.object({ refusal: z.string() }),
]);
export type Served = z.infer<typeof Served>;
const ServedText = jsonText(Served);

/** A VM needs this long to boot and join. */
const MIN_TOKEN_LIFE_MS = 15 * 60_000;

/** Reads the file at each request, since the kubelet swaps a mounted Secret in place, and parses it on a change. */
export class Source {
  readonly #path: string;
  #latest: { text: string; data: JoinData; tokenExpiresAt: number } | undefined;

  constructor(path: string) {
    this.#path = path;
  }

  /** Throws Refusal. */
  current(now: number): JoinData {
    const text = this.#read();
    if (this.#latest?.text !== text) this.#latest = { text, ...parse(text) };
    const { data, tokenExpiresAt } = this.#latest;
    if (tokenExpiresAt - now > MIN_TOKEN_LIFE_MS) return data;
    const cause = `the join token lasts only until ${timestamp(tokenExpiresAt)}`;
    throw new Refusal(503, `${cause}: check that the operator runs`);
  }

  #read(): string {
    try {
      return readFileSync(this.#path, 'utf8');
    } catch {
      throw new Refusal(503, `the operator has written no bootstrap data to ${this.#path} yet`);
    }
  }
}

function parse(text: string): { data: JoinData; tokenExpiresAt: number } {
  const served = ServedText.safeParse(text).data;
  if (!served) throw new Refusal(503, 'the bootstrap data is not in the form that the operator writes');
  if ('refusal' in served) throw new Refusal(409, served.refusal);
  const { userData, version, tokenExpiresAt } = served;
  return { data: { userData: readUserData(userData), version }, tokenExpiresAt };
}
