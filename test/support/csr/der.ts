// Certificate requests as trees of tags, so that a test can write what no X.509 library would.
import { generateKeyPairSync, sign } from 'node:crypto';
import ipaddr from 'ipaddr.js';

export interface Element {
  tag: number;
  content: Buffer | Element[];
  /** Ways to write a length that BER allows and DER does not. */
  length?: 'padded' | 'indefinite';
}

export const TAG = {
  boolean: 0x01,
  integer: 0x02,
  bits: 0x03,
  octets: 0x04,
  null: 0x05,
  oid: 0x06,
  utf8: 0x0c,
  printable: 0x13,
  teletex: 0x14,
  ia5: 0x16,
  bmp: 0x1e,
  sequence: 0x30,
  set: 0x31,
  email: 0x81,
  dns: 0x82,
  uri: 0x86,
  ip: 0x87,
  attributes: 0xa0,
};

export const OID = {
  commonName: '550403',
  organization: '55040a',
  unit: '55040b',
  alternativeNames: '551d11',
  basicConstraints: '551d13',
  extensionRequest: '2a864886f70d01090e',
  challengePassword: '2a864886f70d010907',
};

export const text = (tag: number, value: string): Element => ({ tag, content: Buffer.from(value) });
export const hex = (tag: number, digits: string): Element => ({ tag, content: Buffer.from(digits, 'hex') });
export const sequence = (...content: Element[]): Element => ({ tag: TAG.sequence, content });
export const set = (...content: Element[]): Element => ({ tag: TAG.set, content });

export const dns = (name: string): Element => text(TAG.dns, name);
export const ip = (address: string): Element => hex(TAG.ip, addressBytes(address));

export function addressBytes(address: string): string {
  return Buffer.from(ipaddr.parse(address).toByteArray()).toString('hex');
}

export function subjectField(oid: string, value: string, tag = TAG.printable): Element {
  return sequence(hex(TAG.oid, oid), text(tag, value));
}

export function extension(oid: string, value: Element): Element {
  return sequence(hex(TAG.oid, oid), { tag: TAG.octets, content: [value] });
}

export function alternativeNames(...names: Element[]): Element {
  return extension(OID.alternativeNames, sequence(...names));
}

export function extensionRequest(...extensions: Element[]): Element {
  return sequence(hex(TAG.oid, OID.extensionRequest), set(sequence(...extensions)));
}

const KEYS = {
  ecdsa: {
    ...generateKeyPairSync('ec', { namedCurve: 'P-256' }),
    algorithm: sequence(hex(TAG.oid, '2a8648ce3d040302')),
  },
  rsa: {
    ...generateKeyPairSync('rsa', { modulusLength: 2048 }),
    algorithm: sequence(hex(TAG.oid, '2a864886f70d01010b'), hex(TAG.null, '')),
  },
};
export type KeyType = keyof typeof KEYS;

/** The signed part of a request. */
export function requestInfo(subject: Element[], attributes: Element[], keyType: KeyType = 'ecdsa'): Element {
  const [publicKey] = decode(KEYS[keyType].publicKey.export({ type: 'spki', format: 'der' }));
  return sequence(hex(TAG.integer, '00'), sequence(...subject), ...(publicKey ? [publicKey] : []), {
    tag: TAG.attributes,
    content: attributes,
  });
}

export function signed(info: Element, keyType: KeyType = 'ecdsa'): Buffer {
  const { privateKey, algorithm } = KEYS[keyType];
  const signature = sign('sha256', encode(info), privateKey).toString('hex');
  return encode(sequence(info, algorithm, hex(TAG.bits, `00${signature}`)));
}

export function pemOf(der: Buffer, label = 'CERTIFICATE REQUEST'): string {
  const lines = der.toString('base64').replace(/.{1,64}/g, '$&\n');
  return `-----BEGIN ${label}-----\n${lines}-----END ${label}-----\n`;
}

export function encode({ tag, content, length }: Element): Buffer {
  const body = Array.isArray(content) ? Buffer.concat(content.map(encode)) : content;
  if (length === 'indefinite') return Buffer.from([tag, 0x80, ...body, 0, 0]);
  const [high, low] = [body.length >> 8, body.length & 0xff];
  if (length === 'padded') return Buffer.from([tag, 0x83, 0, high, low, ...body]);
  if (high > 0) return Buffer.from([tag, 0x82, high, low, ...body]);
  return Buffer.from(low < 0x80 ? [tag, low, ...body] : [tag, 0x81, low, ...body]);
}

/** One level of elements, up to the first that is cut short. */
export function decode(der: Buffer): { tag: number; content: Buffer }[] {
  const [tag, first] = der;
  if (tag === undefined || first === undefined) return [];
  const start = first < 0x80 ? 2 : 2 + (first & 0x7f);
  const size = first < 0x80 ? first : der.subarray(2, start).reduce((sum, byte) => sum * 256 + byte, 0);
  if (start + size > der.length) return [];
  return [{ tag, content: der.subarray(start, start + size) }, ...decode(der.subarray(start + size))];
}
