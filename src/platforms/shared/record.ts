import { ANNOTATIONS } from '../../api/names.ts';
import { ClusterRecord } from '../../api/record.ts';
import { Blocked } from '../../contracts/blocked.ts';
import { describeIssues, jsonText } from '../../kube/objects.ts';

const StoredRecord = jsonText(ClusterRecord);

/** `holder` names the annotated object in an error. */
export function readRecord(text: string | undefined, holder: string): ClusterRecord | undefined {
  if (text === undefined) return undefined;
  const result = StoredRecord.safeParse(text);
  if (result.success) return result.data;
  const where = `annotation ${ANNOTATIONS.record} of ${holder}`;
  throw new Blocked('ClusterUnreadable', `${where}: ${describeIssues(result.error)}`);
}
