// Schemas for DER elements. Children are matched as tuples, so an element cannot contain anything unchecked.
import asn1 from 'node-forge/lib/asn1.js';
import * as z from 'zod';

export const { Class, Type } = asn1;

/** A kubelet's request has eight levels at most. */
const MAX_DEPTH = 12;

/** Refuses bytes that do not encode back to themselves, since another parser might read those differently. */
export function decode(bytes: string): unknown {
  try {
    const element = asn1.fromDer(bytes, { decodeBitStrings: false, maxDepth: MAX_DEPTH });
    if (asn1.toDer(element).getBytes() === bytes) return element;
  } catch {
    // The library's message describes its own state, not the request.
  }
  return undefined;
}

/** Parses to the element's bytes, as a string with one character for each. */
export function primitive(type: number, tagClass = Class.UNIVERSAL): z.ZodType<string> {
  return element(type, tagClass, z.string());
}

export function sequence<T>(children: z.ZodType<T>): z.ZodType<T> {
  return element(Type.SEQUENCE, Class.UNIVERSAL, children);
}

export function set<T>(children: z.ZodType<T>): z.ZodType<T> {
  return element(Type.SET, Class.UNIVERSAL, children);
}

export function oid(dotted: string): z.ZodType<string> {
  return element(Type.OID, Class.UNIVERSAL, z.literal(asn1.oidToDer(dotted).getBytes()));
}

/** The content of a constructed element is an array, and that of a primitive one a string. */
export function element<T>(type: number, tagClass: number, content: z.ZodType<T>): z.ZodType<T> {
  return z
    .object({ type: z.literal(type), tagClass: z.literal(tagClass), value: content })
    .transform(({ value }) => value);
}
