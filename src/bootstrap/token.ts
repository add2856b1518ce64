// Finds the join token in userdata. The token is rotated regularly, while the rest stays the same.
import * as z from 'zod';
import { jsonText } from '../util/schemas.ts';
import { stampOf } from './stamp.ts';

const Header = z.object({ name: z.string(), value: z.string().optional() });
const Pointer = jsonText(
  z.object({
    ignition: z.object({
      config: z.object({ merge: z.array(z.object({ httpHeaders: z.array(Header).default([]) })) }),
    }),
  }),
);

/** The HTTP headers with which an Ignition pointer config fetches its payload. Other userdata has none. */
export function pointerHeaders(userData: string): Map<string, string | undefined> {
  const headers = Pointer.safeParse(userData).data?.ignition.config.merge[0]?.httpHeaders ?? [];
  // A server reads the first of several headers with one name.
  return new Map(headers.reverse().map(({ name, value }) => [name, value]));
}

/** The bearer token with which an Ignition pointer config fetches its payload. */
export function bearerToken(userData: string): string | undefined {
  const authorization = pointerHeaders(userData).get('Authorization');
  return authorization?.match(/^Bearer (\S+)$/)?.[1];
}

/** Userdata that differs in its token, its payload's link or its packing alone gives the same text. */
export function withoutToken(userData: string): string {
  const stamp = stampOf(userData);
  if (stamp) return stamp;
  const token = bearerToken(userData);
  return token ? userData.replace(`"Bearer ${token}"`, '"Bearer"') : userData;
}

/** Whether both name the same config hash. HyperShift replaces its own nodes only when that hash changes. */
export function hasSameConfig(userData: string, other: string): boolean {
  const [hash, otherHash] = [userData, other].map((text) =>
    pointerHeaders(text).get('TargetConfigVersionHash'),
  );
  return hash !== undefined && hash === otherHash;
}
