// Multipart userdata, as far as cloud-init reads it.
import { isAscii } from 'node:buffer';
import { gunzip, gzip } from './encoding.ts';
import { UserDataError } from './errors.ts';

export interface Part {
  type: string;
  /** The headers that do not describe the encoding. Their case is kept, as cloud-init reads only `Merge-Type`. */
  headers: Record<string, string>;
  body: string;
}

/** cloud-init tells what such a part is from its first line. */
export const DETECTED = 'text/plain';

/** Each part may be compressed, so this also limits how much is unpacked. */
const MAX_PARTS = 16;
const BOUNDARY = 'autoprovision-part';
const ENCODING_HEADERS = /^(content-type|content-transfer-encoding|mime-version)$/i;
const GZIP_TYPE = /^application\/(x-)?(gzip|gunzip|gzipped|compress|gzip-compressed)/;
const FIRST_LINES: Record<string, RegExp> = {
  [DETECTED]: /^/,
  'text/cloud-config': /^#cloud-config\s/,
  'text/jinja2': /^## template: jinja/,
  'text/x-shellscript': /^#!/,
  'text/cloud-boothook': /^#cloud-boothook/,
};

export function isMultipart(text: string): boolean {
  return /^mime-version:/im.test(text.slice(0, 4096)) && !text.trimStart().startsWith('#');
}

/** Flattens a multipart message into the parts that have content, in order. */
export function readParts(message: string, budget = { parts: MAX_PARTS }): Part[] {
  budget.parts -= 1;
  if (budget.parts < 0) throw new UserDataError(`the userdata has more than ${MAX_PARTS} MIME parts`);
  const blankLine = /(^|\r?\n)\r?\n/.exec(message);
  if (!blankLine) throw new UserDataError('a MIME part has no blank line after its headers');
  const body = message.slice(blankLine.index + blankLine[0].length);
  const {
    'content-type': contentType = DETECTED,
    'content-transfer-encoding': encoding = '7bit',
    'mime-version': version,
    ...headers
  } = readHeaders(message.slice(0, blankLine.index));
  const type = contentType.replace(/;.*/, '').trimEnd().toLowerCase();
  if (type.startsWith('multipart/'))
    return split(body, contentType).flatMap((part) => readParts(part, budget));

  if (/^(7bit|8bit|binary)$/i.test(encoding)) return [{ type, headers, body }];
  if (!/^base64$/i.test(encoding)) throw new UserDataError('a MIME part is neither plain nor base64');
  const bytes = Buffer.from(body, 'base64');
  if (GZIP_TYPE.test(type))
    return [{ type: DETECTED, headers: withoutMergeRule(headers), body: asText(gunzip(bytes)) }];
  return [{ type, headers, body: asText(bytes) }];
}

export function writeParts(parts: Part[], { compress = false } = {}): string {
  const head = `MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="${BOUNDARY}"\n\n`;
  const sections = parts.map((part) => `--${BOUNDARY}\n${writePart(part, compress)}\n`);
  return `${head}${sections.join('')}--${BOUNDARY}--\n`;
}

function writePart({ type, headers, body }: Part, compress: boolean): string {
  const others = Object.entries(headers).map(([name, value]) => `${name}: ${value}\n`);
  const section = (contentType: string, rest: string): string =>
    `Content-Type: ${contentType}\n${others.join('')}${rest}`;
  const encoded = (bytes: Buffer): string =>
    `Content-Transfer-Encoding: base64\n\n${bytes.toString('base64')}`;

  const bytes = Buffer.from(body);
  // cloud-init forgets a compressed part's type and merge rule, so its text alone has to mean the same.
  const standsAlone = FIRST_LINES[type]?.test(body) && !Object.keys(headers).some(isMergeRule);
  // It also garbles all but ASCII there, and then skips the part without an error.
  if (compress && standsAlone && isAscii(bytes)) return section('application/x-gzip', encoded(gzip(body)));
  // cloud-init garbles other characters, and takes a last carriage return for part of the boundary.
  const isSafe = isAscii(bytes) && !body.includes('\r') && !body.includes(BOUNDARY);
  return isSafe ? section(type, `\n${body}`) : section(`${type}; charset="utf-8"`, encoded(bytes));
}

function isMergeRule(header: string): boolean {
  return /^(X-)?Merge-Type$/i.test(header);
}

function withoutMergeRule(headers: Record<string, string>): Record<string, string> {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !isMergeRule(name)));
}

function readHeaders(text: string): Record<string, string> {
  const lines = text.replace(/\r?\n[ \t]+/g, ' ').matchAll(/^([-\w]+):(.*)$/gm);
  const spelling = (name: string): string => (ENCODING_HEADERS.test(name) ? name.toLowerCase() : name);
  return Object.fromEntries([...lines].map(([, name = '', value = '']) => [spelling(name), value.trim()]));
}

function split(body: string, contentType: string): string[] {
  const [, quoted, bare] = /boundary=(?:"([^"]+)"|([^\s;]+))/i.exec(contentType) ?? [];
  const boundary = (quoted ?? bare)?.replace(/[^\w]/g, '\\$&');
  if (!boundary) throw new UserDataError('a multipart message names no boundary');
  const [content = ''] = body.split(new RegExp(`\r?\n--${boundary}--[ \t]*(?:\r?\n|$)`));
  return content.split(new RegExp(`(?:^|\r?\n)--${boundary}[ \t]*\r?\n`)).slice(1);
}

function asText(bytes: Buffer): string {
  const text = bytes.toString();
  if (!Buffer.from(text).equals(bytes)) throw new UserDataError('a MIME part is not UTF-8 text');
  return text;
}
