// The ASN.1 module alone, for which the package has no types. The whole package would bring its ciphers and TLS.
declare module 'node-forge/lib/asn1.js' {
  /** Bytes are strings with one character for each. */
  const asn1: {
    Class: Record<'UNIVERSAL' | 'CONTEXT_SPECIFIC', number>;
    Type: Record<
      | 'BOOLEAN'
      | 'INTEGER'
      | 'BITSTRING'
      | 'OCTETSTRING'
      | 'OID'
      | 'UTF8'
      | 'SEQUENCE'
      | 'SET'
      | 'PRINTABLESTRING',
      number
    >;
    fromDer(bytes: string, options: { decodeBitStrings: boolean; maxDepth: number }): unknown;
    toDer(element: unknown): { getBytes(): string };
    oidToDer(oid: string): { getBytes(): string };
  };
  export default asn1;
}
