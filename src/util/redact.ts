// A refusal may quote the request: validation errors, admission webhooks, proxies and signature checks all do.
import { base64 } from './schemas.ts';

export const HIDDEN = '(hidden)';

/** Longer messages are cut. No status or Event shows this much, and it is quick to search. */
const MAX_MESSAGE_LENGTH = 4000;
/** Shorter values, such as `true`, are not secrets, and are part of many a message. */
const MIN_SECRET_LENGTH = 8;
/** Finds a secret that was cut short or taken apart. A bootstrap token's secret half is this long. */
const LONG_WORD = /[\w+/-]{16,}/g;

// A guest cluster can choose both the message and the secrets, so the cost of each search is capped.
/** The cap on the number of secrets times the length of the message. */
const MAX_QUOTE_SEARCH = 2_000_000;
/** The cap on the number of long words times the length of all spellings of the secrets. */
const MAX_WORD_SEARCH = 50_000_000;

/** Replaces each secret in the message, whether it appears plain, escaped or in base64. */
export function redact(message: string, secrets: (string | undefined)[]): string {
  const distinct = [...new Set(secrets)].flatMap((secret = '') =>
    secret.length < MIN_SECRET_LENGTH ? [] : secret,
  );
  if (distinct.length * Math.max(message.length, MAX_MESSAGE_LENGTH) > MAX_QUOTE_SEARCH) {
    return 'the cause is withheld, as there is too much to check for secrets';
  }
  const spellings = [...new Set(distinct.flatMap(spellingsOf))].sort((a, b) => b.length - a.length);
  const shown = spellings
    .reduce((text, spelling) => text.replaceAll(spelling, HIDDEN), message)
    .slice(0, MAX_MESSAGE_LENGTH);
  const all = spellings.join('\n');
  const hidesEveryWord = (shown.match(LONG_WORD)?.length ?? 0) * all.length > MAX_WORD_SEARCH;
  return shown.replace(LONG_WORD, (word) => (hidesEveryWord || all.includes(word) ? HIDDEN : word));
}

function spellingsOf(secret: string): string[] {
  const inQuery = new URLSearchParams({ q: secret }).toString().slice('q='.length);
  return [secret, JSON.stringify(secret).slice(1, -1), inQuery, base64(secret)];
}

/** Redacts the error of a call. `sent` is read only after the failure, since the call may renew its token. */
export async function redactErrors<T>(sent: () => string[], call: Promise<T>): Promise<T> {
  try {
    return await call;
  } catch (error) {
    if (error instanceof Error) error.message = redact(error.message, sent());
    throw error;
  }
}

/** For secrets whose values are not at hand. Hides bearer tokens, Ignition configs, and all from `marker` on. */
export function redactByShape(message: string, marker: string): string {
  const text = withoutIgnition(message.replace(/Bearer [^\s"\\]+/g, 'Bearer ...'));
  const markerAt = text.indexOf(marker);
  return markerAt < 0 ? text : `${text.slice(0, markerAt)}...`;
}

/** Hides from the first brace to the last, or to the end if the quotation was cut short. */
function withoutIgnition(text: string): string {
  const start = text.indexOf('{');
  const wordAt = start < 0 ? -1 : text.indexOf('ignition', start);
  if (wordAt < 0) return text;
  const end = text.lastIndexOf('}');
  return `${text.slice(0, start)}...${end > wordAt ? text.slice(end + 1) : ''}`;
}
