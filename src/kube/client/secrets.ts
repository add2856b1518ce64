import * as z from 'zod';
import { tryParseJson } from '../../util/json.ts';

const SECRET_FIELDS = ['userData', 'token', 'content', 'stringData'];
const MAX_EMBEDDED_TEXTS = 32;

/** The secrets in a request, which must be redacted from any error message that the server returns. */
export function secretsOfRequest(path: string, body: unknown, authorization?: string): string[] {
  const { data = {} } = z.object({ data: z.record(z.string(), z.string()) }).safeParse(body).data ?? {};
  const files = /\/secrets\b/.test(path) ? Object.values(data) : [];
  const secrets = [
    ...(authorization?.split(' ').slice(-1) ?? []),
    ...files.flatMap((file) => [file, Buffer.from(file, 'base64').toString()]),
    ...secretFields(body),
  ];
  // An environment variable's value can equal the object's name, which is no secret.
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
      // An annotation can contain a whole object as JSON. Past the limit on parsing, the whole text counts as secret.
      if (isSecret || embeddedTexts === MAX_EMBEDDED_TEXTS) {
        secrets.push(value);
      } else {
        embeddedTexts += 1;
        queue.push({ value: tryParseJson(value), isSecret: false });
      }
    }
  }
  return secrets;
}
