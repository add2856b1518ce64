import { ANNOTATIONS, FINALIZER } from '../../api/names.ts';
import { ClusterRecord } from '../../api/record.ts';
import { ConditionError, orConditionError } from '../../contracts/condition-error.ts';
import type { RecordState } from '../../contracts/platform.ts';
import { memoize } from '../../util/memoize.ts';
import { describeIssues, jsonText } from '../../util/schemas.ts';

type Annotations = Record<string, string | undefined>;

const StoredRecord = jsonText(ClusterRecord);

/** Every decision about a cluster reads its record, so each version of the annotations is parsed only once. */
const parse = memoize((annotations: Annotations) => StoredRecord.safeParse(annotations[ANNOTATIONS.record]));

/** Throws ConditionError if the record is unreadable. `object` names the annotated object in that error. */
export function readRecord(annotations: Annotations | undefined, object: string): ClusterRecord | undefined {
  if (annotations?.[ANNOTATIONS.record] === undefined) return undefined;
  const result = parse(annotations);
  if (result.success) return result.data;
  const where = `annotation ${ANNOTATIONS.record} of ${object}`;
  throw new ConditionError('ClusterUnreadable', `${where}: ${describeIssues(result.error)}`);
}

export function hasFinalizer(object: { metadata: { finalizers: string[] } } | undefined): boolean {
  return object?.metadata.finalizers.includes(FINALIZER) ?? false;
}

export function recordStateOf(read: () => ClusterRecord | undefined, hasOurFinalizer: boolean): RecordState {
  const record = orConditionError(read);
  if (record) return record instanceof ConditionError ? 'remains' : 'record';
  return hasOurFinalizer ? 'remains' : 'nothing';
}
