// Finds the bootstrap token in userdata that we packed earlier. Pure.
// A guest's admin can write any text there, so it is only decoded and searched, and never parsed.
import { gunzipSync } from 'node:zlib';

export interface KnownToken {
  value: string;
  expiresAt: number;
}

/** No cloud accepts userdata as long as this. */
const MAX_USER_DATA_LENGTH = 65_536;
/** The most that is unpacked from one userdata. Cluster API's data comes from a Secret, which is at most 1 MiB. */
const MAX_UNPACKED_BYTES = 2 * 1024 * 1024;
/** Compressed Ignition is encoded once as a whole, and its files once more. */
const LAYERS = 2;
/** We write base64 on one line. */
const BASE64 = /[A-Za-z0-9+/]+/g;
/** Anything shorter cannot contain a join configuration. */
const MIN_BASE64_LENGTH = 64;
const GZIP_IN_BASE64 = 'H4sI';
/** A stored payload's name begins with the expiry of its token. */
const PAYLOAD_LINK = /\/(\d{1,16})-[0-9a-f]{64}\?/;

/** Returns the one of these tokens that the userdata contains, or whose stored payload it links to. */
export function findToken(userData: string, tokens: KnownToken[]): KnownToken | undefined {
  if (userData.length > MAX_USER_DATA_LENGTH) return undefined;
  let text = userData;
  const budget = { bytes: MAX_UNPACKED_BYTES };
  for (let layer = 0; layer <= LAYERS; layer += 1) {
    if (layer > 0) text = decoded(text, budget);
    const found = tokens.find(({ value }) => text.includes(value));
    if (found) return found;
  }
  const linkedUntil = Number(PAYLOAD_LINK.exec(userData)?.[1]);
  return tokens.find(({ expiresAt }) => expiresAt === linkedUntil);
}

/** Decodes every run of base64 in the text, and joins the results. */
function decoded(text: string, budget: { bytes: number }): string {
  const contents: string[] = [];
  for (const [encoded] of text.matchAll(BASE64)) {
    if (encoded.length < MIN_BASE64_LENGTH) continue;
    const bytes = Buffer.from(encoded, 'base64');
    const content = encoded.startsWith(GZIP_IN_BASE64) ? unpacked(bytes, budget) : bytes;
    contents.push(content?.toString('latin1') ?? '');
  }
  return contents.join('\n');
}

function unpacked(bytes: Buffer, budget: { bytes: number }): Buffer | undefined {
  if (budget.bytes <= 0) return undefined;
  try {
    const content = gunzipSync(bytes, { maxOutputLength: budget.bytes });
    budget.bytes -= content.length;
    return content;
  } catch {
    // It is damaged or too large, so we did not pack it.
    budget.bytes = 0;
    return undefined;
  }
}
