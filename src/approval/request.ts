import { isUtf8 } from 'node:buffer';
import ipaddr from 'ipaddr.js';
import * as z from 'zod';
import { Class, decode, element, oid, primitive, sequence, set, Type } from './der.ts';

/** What a signer would put into the certificate. */
export interface RequestedIdentity {
  commonName: string;
  organization: string;
  dnsNames: string[];
  addresses: string[];
}

export const NODE_PREFIX = 'system:node:';
const TWO_BYTE_LENGTH = 0x82;

/** Ten times a kubelet's request with an RSA key and a dozen names. */
export const MAX_REQUEST_BYTES = 16 * 1024;
const ONE_PEM_BLOCK =
  /^-----BEGIN CERTIFICATE REQUEST-----\r?\n([A-Za-z0-9+/=\r\n]+)-----END CERTIFICATE REQUEST-----\s*$/;

const List = z.array(z.unknown());
const Version = element(Type.INTEGER, Class.UNIVERSAL, z.literal('\0'));
const Algorithm = sequence(List);
const Bits = primitive(Type.BITSTRING);
const PublicKey = sequence(z.tuple([Algorithm, Bits]));
const SubjectFields = sequence(z.array(set(List))).transform((groups) => groups.flat());
const AttributeList = element(0, Class.CONTEXT_SPECIFIC, List);
const SignedPart = sequence(z.tuple([Version, SubjectFields, PublicKey, AttributeList]));
const Request = sequence(z.tuple([SignedPart, Algorithm, Bits])).transform(([[, subject, , attributes]]) => ({
  subject,
  attributes,
}));

const bytesOf = (content: string): Buffer => Buffer.from(content, 'latin1');
const Ascii = z.string().regex(/^\p{ASCII}*$/u);
const Text = z.union([
  element(Type.PRINTABLESTRING, Class.UNIVERSAL, Ascii),
  primitive(Type.UTF8).transform(bytesOf).refine(isUtf8).transform(String),
]);
const CommonName = sequence(z.tuple([oid('2.5.4.3'), Text])).transform(([, name]) => name);
const Organization = sequence(z.tuple([oid('2.5.4.10'), Text])).transform(([, name]) => name);
const Subject = z.union([
  z.tuple([Organization, CommonName]),
  z
    .tuple([CommonName, Organization])
    .transform(([commonName, organization]) => [organization, commonName] as const),
]);

const ExtensionRequest = sequence(z.tuple([oid('1.2.840.113549.1.9.14'), set(z.tuple([sequence(List)]))]));
const Attributes = z
  .array(ExtensionRequest.transform(([, [extensions]]) => extensions))
  .max(1)
  .transform((lists) => lists.flat());

const AlternativeNamesID = oid('2.5.29.17');
const Critical = element(Type.BOOLEAN, Class.UNIVERSAL, z.literal('\xff'));
const NameList = primitive(Type.OCTETSTRING).transform(decode).pipe(sequence(List));
const AlternativeNames = z.union([
  sequence(z.tuple([AlternativeNamesID, NameList])).transform(([, names]) => names),
  sequence(z.tuple([AlternativeNamesID, Critical, NameList])).transform(([, , names]) => names),
]);
const Extensions = z
  .array(AlternativeNames)
  .max(1)
  .transform((lists) => lists.flat());

const DnsName = element(2, Class.CONTEXT_SPECIFIC, Ascii).transform((dnsName) => ({ dnsName }));
const Address = primitive(7, Class.CONTEXT_SPECIFIC)
  .refine(({ length }) => length === 4 || length === 16)
  .transform((content) => ({ address: ipaddr.fromByteArray([...bytesOf(content)]).toString() }));
const Names = z.array(z.union([DnsName, Address]));

/**
 * Reads a PKCS #10 request, or throws with the reason. Whatever the signer's parser might read
 * differently from ours (repeated fields, trailing data, other encodings) is refused.
 */
export function parseRequest(pem: string): RequestedIdentity {
  if (pem.length > MAX_REQUEST_BYTES) throw new Error(`it is larger than ${MAX_REQUEST_BYTES} bytes`);
  const body = ONE_PEM_BLOCK.exec(pem)?.[1];
  if (!body) throw new Error('it is not exactly one PEM block');
  const der = decode(Buffer.from(body, 'base64').toString('latin1'));
  const { subject, attributes } = read(Request, der, 'it is not a well-formed DER request');

  const wrongSubject = 'its subject is not one organization and one common name';
  const [organization, commonName] = read(Subject, subject, wrongSubject);
  const extensions = read(Attributes, attributes, 'it has attributes that a kubelet does not send');
  const list = read(Extensions, extensions, 'it has extensions that a kubelet does not send');
  const names = read(Names, list, 'it has alternative names other than DNS names and IP addresses');
  return {
    commonName,
    organization,
    dnsNames: names.flatMap((name) => ('dnsName' in name ? name.dnsName : [])),
    addresses: names.flatMap((name) => ('address' in name ? name.address : [])),
  };
}

function read<T>(schema: z.ZodType<T>, part: unknown, refusal: string): T {
  const result = schema.safeParse(part);
  if (!result.success) throw new Error(refusal);
  return result.data;
}

/** Guesses a CSR's node name without parsing it. This only sets the order of work, never a verdict. */
export function apparentNodeName(pem: string): string {
  const der = Buffer.from(ONE_PEM_BLOCK.exec(pem)?.[1] ?? '', 'base64');
  const start = der.indexOf(NODE_PREFIX);
  if (start < 3) return '';
  // A DER string follows its length, which takes two bytes from 256 on.
  const length = der[start - 3] === TWO_BYTE_LENGTH ? der.readUInt16BE(start - 2) : der.readUInt8(start - 1);
  return der.toString('latin1', start + NODE_PREFIX.length, start + length);
}
