// A refusal may quote the request: validation errors, admission webhooks, proxies and signature checks all do.
import * as z from 'zod';
import { base64 } from './objects.ts';

export const HIDDEN = '(hidden)';

/** More than any status or Event shows, and little enough to search. */
const MAX_MESSAGE_LENGTH = 4000;
/** Shorter values, such as `true`, are not secrets, and are part of many a message. */
const MIN_SECRET_LENGTH = 8;
/** Finds a secret that was cut short or taken apart. A bootstrap token's secret half is this long. */
const LONG_WORD = /[\w+/-]{16,}/g;

const SECRET_FIELDS = ['userData', 'token', 'content', 'stringData'];

// A guest chooses both the message and the secrets, and a search takes time by their product.
/** The number of secrets times the length of the message. */
const MAX_QUOTE_SEARCH = 2_000_000;
/** The number of long words times the length of all spellings. */
const MAX_WORD_SEARCH = 50_000_000;
const MAX_EMBEDDED_TEXTS = 32;

/** The message without what it quotes of the secrets, whether plain, escaped or in base64. */
export function withoutSecrets(message: string, secrets: (string | undefined)[]): string {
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

/** What a request to an API server holds that its refusal must not repeat. */
export function secretsOfRequest(path: string, body: unknown, authorization?: string): string[] {
  const { data = {} } = z.object({ data: z.record(z.string(), z.string()) }).safeParse(body).data ?? {};
  const files = /\/secrets\b/.test(path) ? Object.values(data) : [];
  const secrets = [
    ...(authorization?.split(' ').slice(-1) ?? []),
    ...files.flatMap((file) => [file, Buffer.from(file, 'base64').toString()]),
    ...secretFields(body),
  ];
  // The object's name can be a variable's value too.
  return secrets.filter((secret) => !path.includes(secret));
}

/** Walks without recursion instead of limiting the depth, so that nesting cannot keep a secret from being found. */
function secretFields(body: unknown): string[] {
  const secrets: string[] = [];
  let embeddedTexts = 0;
  const queue = [{ value: body, isSecret: false }];
  for (const { value, isSecret } of queue) {
    if (typeof value === 'object' && value !== null) {
      const isVariable = 'name' in value && 'value' in value;
      for (const [name, field] of Object.entries(value)) {
        const isSecretField = SECRET_FIELDS.includes(name) || (isVariable && name === 'value');
        queue.push({ value: field, isSecret: isSecret || isSecretField });
      }
    } else if (typeof value === 'string' && (isSecret || value.startsWith('{'))) {
      // Annotations hold whole objects. One that we do not look into counts as a secret itself.
      if (isSecret || embeddedTexts === MAX_EMBEDDED_TEXTS) {
        secrets.push(value);
      } else {
        embeddedTexts += 1;
        queue.push({ value: parseOrUndefined(value), isSecret: false });
      }
    }
  }
  return secrets;
}

function parseOrUndefined(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
