import * as z from 'zod';
import type { Sandbox } from '../../src/sandbox/sandbox.ts';
import type { Issuer } from '../../src/sandbox/stand-ins/aws/iam.ts';
import { StringMap } from '../../src/util/schemas.ts';

/** What a cloud must trust for the tokens that the management cluster issues to this subject. */
export function managementIssuer({ management }: Sandbox, subject: string): Issuer {
  return { ...management.issuer, audience: 'sts.amazonaws.com', subject };
}

const Printed = z.object({
  trustPolicy: z.object({
    Statement: z.array(z.object({ Condition: z.object({ StringEquals: StringMap }) })),
  }),
});

/** The subject that each statement of the printed trust policy names, by its issuer's URL. */
export async function printedSubjects(sandbox: Sandbox, key: string): Promise<Record<string, string>> {
  const { code, stdout, stderr } = await sandbox.cli(['iam', key]);
  if (code !== 0) throw new Error(stderr);
  const { Statement } = Printed.parse(JSON.parse(stdout)).trustPolicy;
  const conditions = Statement.flatMap(({ Condition }) => Object.entries(Condition.StringEquals));
  const subjects = conditions.filter(([name]) => name.endsWith(':sub'));
  return Object.fromEntries(subjects.map(([name, subject]) => [`https://${name.slice(0, -4)}`, subject]));
}
