import type * as z from 'zod';
import { ANNOTATIONS } from '../../api/names.ts';
import { ClusterRecord } from '../../api/record.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { describeIssues, jsonText } from '../../util/schemas.ts';

type Annotations = Record<string, string | undefined>;

const StoredRecord = jsonText(ClusterRecord);

/** Every decision about a cluster reads its record, so each version of the holder is parsed once. */
const parsed = new WeakMap<Annotations, z.ZodSafeParseResult<ClusterRecord>>();

/** `holder` names the annotated object in an error. */
export function readRecord(annotations: Annotations | undefined, holder: string): ClusterRecord | undefined {
  const text = annotations?.[ANNOTATIONS.record];
  if (!annotations || text === undefined) return undefined;
  const result = parsed.get(annotations) ?? StoredRecord.safeParse(text);
  parsed.set(annotations, result);
  if (result.success) return result.data;
  const where = `annotation ${ANNOTATIONS.record} of ${holder}`;
  throw new ConditionError('ClusterUnreadable', `${where}: ${describeIssues(result.error)}`);
}
