import { decode, OID, TAG } from './der.ts';

/** What the signer copies from a request into the certificate. */
export interface Issued {
  /** `<OID in hex>=<value>`, sorted. */
  subject: string[];
  /** `<tag in hex>=<bytes in hex>`, in order. */
  names: string[];
}

/**
 * Reads a request as Go's encoding/pem and crypto/x509 do, but forgives more: the first block, and every
 * subject field and alternative name that it can find. An e2e test holds it to Go's own answers.
 */
export function signerReads(pem: string): Issued {
  const body = /^-----BEGIN .*-----\r?\n([^]*?)^-----END /m.exec(pem)?.[1] ?? '';
  const [request] = decode(Buffer.from(body.replace(/^[^:\r\n\u2028\u2029]*:.*$/gm, ''), 'base64'));
  const [, subject, , attributes] = inside(inside(request)[0]);

  const fields = inside(subject).flatMap(inside).map(inside);
  const extensions = withID(inside(attributes), OID.extensionRequest).flatMap(inside).flatMap(inside);
  const names = withID(extensions, OID.alternativeNames)
    .filter(({ tag }) => tag === TAG.octets)
    .flatMap(inside)
    .flatMap(inside);
  return {
    subject: fields.map(([type, value]) => `${hexOf(type)}=${value?.content.toString() ?? ''}`).sort(),
    names: names.map((name) => `${name.tag.toString(16)}=${hexOf(name)}`),
  };
}

type Decoded = ReturnType<typeof decode>[number];

function inside(element: Decoded | undefined): Decoded[] {
  return element ? decode(element.content) : [];
}

/** What follows the OID, in each of the elements that begin with it. */
function withID(elements: Decoded[], oid: string): Decoded[] {
  return elements.map(inside).flatMap(([type, ...rest]) => (hexOf(type) === oid ? rest : []));
}

function hexOf(element: Decoded | undefined): string {
  return element?.content.toString('hex') ?? '';
}
