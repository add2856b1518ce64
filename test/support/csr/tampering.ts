// Requests that begin as a kubelet's, and are then changed in their structure, their bytes and their PEM.
import fc from 'fast-check';
import {
  alternativeNames,
  dns,
  encode,
  extension,
  extensionRequest,
  hex,
  ip,
  OID,
  pemOf,
  requestInfo,
  sequence,
  set,
  signed,
  subjectField,
  TAG,
  text,
  type Element,
  type KeyType,
} from './der.ts';

export function kubeletInfo(nodeName: string, names: Element[], keyType?: KeyType, tag?: number): Element {
  const subject = [
    set(subjectField(OID.organization, 'system:nodes', tag)),
    set(subjectField(OID.commonName, `system:node:${nodeName}`, tag)),
  ];
  return requestInfo(
    subject,
    names.length > 0 ? [extensionRequest(alternativeNames(...names))] : [],
    keyType,
  );
}

const FOREIGN_FIELDS = [
  subjectField(OID.organization, 'system:masters'),
  subjectField(OID.commonName, 'system:node:other'),
  subjectField(OID.commonName, 'admin', TAG.teletex),
  subjectField(OID.unit, 'system:nodes'),
];
const FOREIGN_NAMES = [
  dns('kubernetes.default.svc'),
  dns('*'),
  dns(''),
  ip('192.0.2.1'),
  ip('::ffff:192.0.2.1'),
  text(TAG.email, 'admin@example.com'),
  text(TAG.uri, 'spiffe://example.com/admin'),
];
const FOREIGN_LIST = alternativeNames(dns('kubernetes.default.svc'));

/** Something for every level of a request. */
const INTRUDERS = [
  ...FOREIGN_FIELDS,
  ...FOREIGN_FIELDS.map((field) => set(field)),
  ...FOREIGN_NAMES,
  sequence(dns('kubernetes.default.svc')),
  FOREIGN_LIST,
  sequence(FOREIGN_LIST),
  extensionRequest(FOREIGN_LIST),
  extension(OID.basicConstraints, sequence(hex(TAG.boolean, 'ff'))),
  sequence(hex(TAG.oid, OID.challengePassword), set(text(TAG.utf8, 'password'))),
  hex(TAG.boolean, 'ff'),
  hex(TAG.null, ''),
];

/** Each is dropped, trimmed or taken for an end by some decoder. */
const AFFIXES = ['\0', '\0.example.com', '\uFEFF', ' ', '\n', '.', '..', '\u212A', '\0\0\0\0'];

/** Gives what takes an element's place. */
type Change = (element: Element) => Element[];

const bytesOf = ({ content }: Element): Buffer =>
  Array.isArray(content) ? Buffer.concat(content.map(encode)) : content;

const intruder = fc.constantFrom(...INTRUDERS);
const affix = fc.constantFrom(...AFFIXES).map((value) => Buffer.from(value));
const withBytes = (element: Element, ...parts: Buffer[]): Element[] => [
  { ...element, content: Buffer.concat(parts) },
];

const change = fc.oneof<fc.Arbitrary<Change>[]>(
  intruder.map((other) => (element) => [other, element]),
  intruder.map((other) => (element) => [element, other]),
  intruder.map((other) => () => [other]),
  intruder.map((other) => (element) => withBytes(element, bytesOf(element), encode(other))),
  affix.map((bytes) => (element) => withBytes(element, bytes, bytesOf(element))),
  affix.map((bytes) => (element) => withBytes(element, bytesOf(element), bytes)),
  fc.constantFrom(...Object.values(TAG)).map((tag) => (element) => [{ ...element, tag }]),
  fc.constantFrom('padded', 'indefinite').map((length) => (element) => [{ ...element, length }]),
  fc.constantFrom<Change[]>(
    () => [],
    (element) => [element, element],
    (element) => [{ tag: element.tag | 0x20, content: [{ tag: TAG.octets, content: bytesOf(element) }] }],
    (element) => [{ ...element, tag: element.tag ^ 0x80 }],
    (element) => withBytes(element, bytesOf(element).subarray(0, -1)),
  ),
);

function descendants({ content }: Element): Element[] {
  return Array.isArray(content) ? content.flatMap((child) => [child, ...descendants(child)]) : [];
}

function changed(root: Element, [position, apply]: [number, Change]): Element {
  const all = descendants(root);
  const target = all[position % all.length];
  const rebuild = (element: Element): Element => {
    if (!Array.isArray(element.content)) return element;
    const content = element.content.flatMap((child) => (child === target ? apply(child) : rebuild(child)));
    return { ...element, content };
  };
  return rebuild(root);
}

const FOREIGN = signed(kubeletInfo('other', FOREIGN_NAMES));

const WRAPPINGS: ((der: Buffer) => string)[] = [
  (der) => pemOf(FOREIGN) + pemOf(der),
  (der) => pemOf(der) + pemOf(FOREIGN),
  (der) => pemOf(FOREIGN).replace('-----\n', '-----\nNote: a header\n\n') + pemOf(der),
  (der) => pemOf(FOREIGN).replace('\n', '\n ') + pemOf(der),
  (der) => pemOf(Buffer.concat([FOREIGN, der])),
  (der) => pemOf(Buffer.concat([der, FOREIGN])),
  (der) => pemOf(der).replace('-----END', `${FOREIGN.toString('base64')}\n-----END`),
  (der) => pemOf(der).replaceAll('\n', '\r\n'),
  (der) => pemOf(der, 'NEW CERTIFICATE REQUEST'),
  (der) => `a note\n${pemOf(der)}`,
];

const rarely = <T>(usual: T, unusual: fc.Arbitrary<T>): fc.Arbitrary<T> =>
  fc.oneof({ arbitrary: fc.constant(usual), weight: 6 }, { arbitrary: unusual, weight: 1 });

/** The PEM of a request that was `info`. What is changed in its structure is signed. */
export function tamperedWith(info: Element): fc.Arbitrary<string> {
  return fc
    .record({
      changes: fc.array(fc.tuple(fc.noBias(fc.nat(1000)), change), { maxLength: 3 }),
      damage: rarely<[number, number] | undefined>(undefined, fc.tuple(fc.nat(1000), fc.nat(255))),
      wrap: rarely<(der: Buffer) => string>(pemOf, fc.constantFrom(...WRAPPINGS)),
    })
    .map(({ changes, damage, wrap }) => {
      const der = signed(changes.reduce(changed, info));
      if (damage) der[damage[0] % der.length] = damage[1];
      return wrap(der);
    });
}

/** Every request that is `info` with one foreign element put in, anywhere, and every unusual wrapping. */
export function everyIntrusion(info: Element): string[] {
  const changes = INTRUDERS.flatMap((other): Change[] => [
    (element) => [other, element],
    (element) => [element, other],
    (element) => withBytes(element, bytesOf(element), encode(other)),
  ]);
  const requests = descendants(info).flatMap((_element, position) =>
    changes.map((apply) => pemOf(signed(changed(info, [position, apply])))),
  );
  return [...requests, ...WRAPPINGS.map((wrap) => wrap(signed(info)))];
}
