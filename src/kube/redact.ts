// A refusal may quote the request: validation errors, admission webhooks, proxies and signature checks all do.
import * as z from 'zod';
import { base64, jsonText } from './objects.ts';

export const HIDDEN = '(hidden)';

/** More than any status or Event shows, and little enough to search. */
const MAX_MESSAGE_LENGTH = 4000;
/** Shorter values, such as `true`, are not secrets, and are part of many a message. */
const MIN_SECRET_LENGTH = 8;
/** Finds a secret that was cut short or taken apart. A bootstrap token's secret half is this long. */
const LONG_WORD = /[\w+/-]{16,}/g;

const SECRET_FIELDS = ['userData', 'token', 'content', 'stringData'];
const EmbeddedJson = jsonText(z.unknown());

/** The message without what it quotes of the secrets, whether plain, escaped or in base64. */
export function withoutSecrets(message: string, secrets: (string | undefined)[]): string {
  const spellings = secrets
    .flatMap((secret = '') => (secret.length < MIN_SECRET_LENGTH ? [] : spellingsOf(secret)))
    .sort((a, b) => b.length - a.length);
  return spellings
    .reduce((text, spelling) => text.replaceAll(spelling, HIDDEN), message)
    .slice(0, MAX_MESSAGE_LENGTH)
    .replace(LONG_WORD, (word) => (spellings.some((spelling) => spelling.includes(word)) ? HIDDEN : word));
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
    ...secretFields(body, false),
  ];
  // The object's name can be a variable's value too.
  return secrets.filter((secret) => !path.includes(secret));
}

function secretFields(value: unknown, isSecret: boolean): string[] {
  if (typeof value === 'string') {
    if (isSecret) return [value];
    // Annotations hold whole objects.
    return value.startsWith('{') ? secretFields(EmbeddedJson.safeParse(value).data, false) : [];
  }
  if (typeof value !== 'object' || value === null) return [];
  const isVariable = 'name' in value && 'value' in value;
  return Object.entries(value).flatMap(([name, field]) =>
    secretFields(field, isSecret || SECRET_FIELDS.includes(name) || (isVariable && name === 'value')),
  );
}
