// Valid objects with one part replaced by what an attacker would put there. All is JSON text, as it is on the wire.
import fc from 'fast-check';
import { isRecord } from '../../src/util/json.ts';

/** A part of a sample that is stored as JSON in a string, as in an annotation. */
export class Embedded {
  readonly value: unknown;

  constructor(value: unknown) {
    this.value = value;
  }
}

/** An API server takes annotations of this size. */
const LARGE = 256 * 1024;
const SPECIAL_KEYS = ['__proto__', 'constructor', 'toString', 'valueOf', 'toJSON', 'length', ''];
const REPEATED = ['{', '{ignition', '[', '- ', ' ', '\n', '1', '1h', '1.', 'a', 'a-', '\\', '"', '\ud800'];
const TIMES = [
  '',
  '0000-00-00T00:00:00Z',
  '9999-12-31T23:59:59Z',
  '+275760-09-13T00:00:00Z',
  '-000001-01-01',
];

const listOf = (count: number, item: (index: number) => string): string =>
  Array.from({ length: count }, (_, index) => item(index)).join();

export const nested = (depth: number): string => `${'{"a":'.repeat(depth)}1${'}'.repeat(depth)}`;

const STRUCTURES = [
  nested(5000),
  `${'['.repeat(100_000)}${']'.repeat(100_000)}`,
  `{${listOf(25_000, (index) => `"k${index}":"v"`)}}`,
  `{${listOf(10_000, (index) => `"k${index}":0`)}}`,
  `[${listOf(10_000, () => '0')}]`,
  `[${listOf(50_000, () => '"{"')}]`,
  `{"token":[${listOf(20_000, (index) => `"aaaaaaaa${index}"`)}]}`,
  ...SPECIAL_KEYS.flatMap((key) => [`{"${key}":{"polluted":true}}`, `[{"${key}":1}]`]),
];

export const HOSTILE_STRINGS = [
  ...REPEATED.map((unit) => `${unit.repeat(LARGE / unit.length)}!`),
  ...STRUCTURES.slice(0, 7),
  ...TIMES,
  ...SPECIAL_KEYS,
  `${'9'.repeat(400)}h`,
  '\u0000\u001b[2J\udc00',
];

export const hostileString = fc.oneof(
  { weight: 4, arbitrary: fc.constantFrom(...HOSTILE_STRINGS) },
  fc.string({ unit: 'binary' }),
);

export const hostileJson = fc.oneof(
  fc.constantFrom(...STRUCTURES),
  fc.constantFrom('null', 'true', '[]', '{}', '-1', '-0', '0.5', '1e308', '1e999', '-1e999', '9e15'),
  hostileString.map((text) => JSON.stringify(text)),
  fc.json({ maxDepth: 3 }),
);

/** The sample as JSON, with one value replaced, or with one field added to an object. */
export function damaged(sample: unknown): fc.Arbitrary<string> {
  let places = 0;
  render(sample, (text) => ((places += 1), text));
  const addedKey = fc.option(fc.constantFrom('extra', ...SPECIAL_KEYS), { freq: 2 });
  return fc.tuple(fc.nat(places - 1), addedKey, hostileJson).map(([target, key, json]) => {
    let place = -1;
    return render(sample, (text) => {
      place += 1;
      if (place !== target) return text;
      return key !== null && text.startsWith('{"') ? `{"${key}":${json},${text.slice(1)}` : json;
    });
  });
}

function render(value: unknown, edit: (text: string) => string): string {
  if (value instanceof Embedded) return edit(JSON.stringify(render(value.value, edit)));
  if (Array.isArray(value)) return edit(`[${value.map((item) => render(item, edit)).join()}]`);
  if (!isRecord(value)) return edit(JSON.stringify(value));
  const fields = Object.entries(value).map(([key, field]) => `${JSON.stringify(key)}:${render(field, edit)}`);
  return edit(`{${fields.join()}}`);
}

export function intact(sample: unknown): string {
  return render(sample, (text) => text);
}
