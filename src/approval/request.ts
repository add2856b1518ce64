import { CertificationRequest } from '@peculiar/asn1-csr';
import { AsnConvert } from '@peculiar/asn1-schema';
import { Extensions, id_ce_subjectAltName, SubjectAlternativeName } from '@peculiar/asn1-x509';

/** What a signer would put into the certificate. */
export interface RequestedIdentity {
  commonName: string;
  organization: string;
  dnsNames: string[];
  addresses: string[];
}

export const NODE_PREFIX = 'system:node:';
const COMMON_NAME = '2.5.4.3';
const ORGANIZATION = '2.5.4.10';
const EXTENSION_REQUEST = '1.2.840.113549.1.9.14';
const TWO_BYTE_LENGTH = 0x82;

/** Ten times a kubelet's request with an RSA key and a dozen names. */
export const MAX_REQUEST_BYTES = 16 * 1024;
const ONE_PEM_BLOCK =
  /^-----BEGIN CERTIFICATE REQUEST-----\r?\n([A-Za-z0-9+/=\r\n]+)-----END CERTIFICATE REQUEST-----\s*$/;

/**
 * Reads a PKCS #10 request, or throws with the reason. Whatever the signer's parser might read
 * differently from ours (repeated fields, trailing data, other encodings) is refused.
 */
export function parseRequest(pem: string): RequestedIdentity {
  if (pem.length > MAX_REQUEST_BYTES) throw new Error(`it is larger than ${MAX_REQUEST_BYTES} bytes`);
  const body = ONE_PEM_BLOCK.exec(pem)?.[1];
  if (!body) throw new Error('it is not exactly one PEM block');
  const info = parseExactly(Buffer.from(body, 'base64'), CertificationRequest).certificationRequestInfo;

  const subject = [...info.subject].flatMap((names) => [...names]);
  const textOf = (type: string): string | undefined => {
    const value = subject.find((attribute) => attribute.type === type)?.value;
    return value?.utf8String ?? value?.printableString;
  };
  const commonName = textOf(COMMON_NAME);
  const organization = textOf(ORGANIZATION);
  if (subject.length !== 2 || commonName === undefined || organization === undefined) {
    throw new Error('its subject is not one organization and one common name');
  }
  return { commonName, organization, ...alternativeNames(info) };
}

/** The node that a request seems to be for, at a hundredth of the cost of parsing it. It decides turns, never a verdict. */
export function apparentNodeName(pem: string): string {
  const der = Buffer.from(ONE_PEM_BLOCK.exec(pem)?.[1] ?? '', 'base64');
  const start = der.indexOf(NODE_PREFIX);
  if (start < 3) return '';
  // A DER string follows its length, which takes two bytes from 256 on.
  const length = der[start - 3] === TWO_BYTE_LENGTH ? der.readUInt16BE(start - 2) : der.readUInt8(start - 1);
  return der.toString('latin1', start + NODE_PREFIX.length, start + length);
}

function alternativeNames({
  attributes,
}: CertificationRequest['certificationRequestInfo']): Pick<RequestedIdentity, 'dnsNames' | 'addresses'> {
  const [attribute, ...otherAttributes] = attributes;
  if (!attribute) return { dnsNames: [], addresses: [] };
  const [value, ...otherValues] = attribute.values;
  if (attribute.type !== EXTENSION_REQUEST || !value || otherAttributes.length + otherValues.length > 0) {
    throw new Error('it has attributes that a kubelet does not send');
  }

  const [extension, ...otherExtensions] = parseExactly(Buffer.from(value), Extensions);
  if (!extension) return { dnsNames: [], addresses: [] };
  if (extension.extnID !== id_ce_subjectAltName || otherExtensions.length > 0) {
    throw new Error('it has extensions that a kubelet does not send');
  }

  const names = [...parseExactly(Buffer.from(extension.extnValue.buffer), SubjectAlternativeName)];
  const dnsNames = names.flatMap((name) => name.dNSName ?? []);
  const addresses = names.flatMap((name) => name.iPAddress ?? []);
  if (dnsNames.length + addresses.length !== names.length) {
    throw new Error('it has alternative names other than DNS names and IP addresses');
  }
  return { dnsNames, addresses };
}

/** Bytes that encode back to themselves hold nothing that the parser skipped. */
function parseExactly<T>(der: Buffer, type: new () => T): T {
  try {
    const parsed = AsnConvert.parse(der, type);
    if (der.equals(Buffer.from(AsnConvert.serialize(parsed)))) return parsed;
  } catch {
    // The library's message describes its own schema, not the request.
  }
  throw new Error('it is not a well-formed DER request');
}
