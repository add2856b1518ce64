import { readFile } from 'node:fs/promises';
import * as z from 'zod';
import { jsonText } from '../../util/schemas.ts';

/** One request to create, update, patch or delete, whether or not it changed anything. */
export interface Write {
  verb: string;
  /** The plural, with any subresource: `nodeclaims/status`. */
  resource: string;
  namespace: string | undefined;
  name: string | undefined;
  user: string;
  /** Which token or certificate of that user was used. */
  credential: string | undefined;
  userAgent: string;
  code: number;
}

export type WriteFilter = Partial<Write>;

export const AUDIT_POLICY = {
  apiVersion: 'audit.k8s.io/v1',
  kind: 'Policy',
  omitStages: ['RequestReceived'],
  rules: [
    { level: 'None', users: ['system:apiserver'] },
    { level: 'Metadata', verbs: ['create', 'update', 'patch', 'delete', 'deletecollection'] },
  ],
};

const AuditEvent = jsonText(
  z.object({
    verb: z.string(),
    user: z.object({
      username: z.string().default(''),
      extra: z.record(z.string(), z.array(z.string())).default({}),
    }),
    userAgent: z.string().default(''),
    objectRef: z
      .object({ resource: z.string(), subresource: z.string(), namespace: z.string(), name: z.string() })
      .partial()
      .prefault({}),
    responseStatus: z.object({ code: z.number() }),
  }),
);

export async function readWrites(auditLog: string, filter: WriteFilter): Promise<Write[]> {
  // What follows the last line break is empty, or still being written.
  const lines = (await readFile(auditLog, 'utf8')).split('\n').slice(0, -1);
  const wanted = Object.entries(filter) as [keyof Write, unknown][];
  return lines.map(toWrite).filter((write) => wanted.every(([field, value]) => write[field] === value));
}

function toWrite(line: string): Write {
  const { verb, user, userAgent, objectRef, responseStatus } = AuditEvent.parse(line);
  return {
    verb,
    resource: [objectRef.resource, objectRef.subresource].filter(Boolean).join('/'),
    namespace: objectRef.namespace,
    name: objectRef.name,
    user: user.username,
    credential: user.extra['authentication.kubernetes.io/credential-id']?.[0],
    userAgent,
    code: responseStatus.code,
  };
}
