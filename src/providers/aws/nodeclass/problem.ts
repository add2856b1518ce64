import { STAMP_HEADER } from '../../../bootstrap/stamp.ts';
import { ConditionError } from '../../../contracts/condition-error.ts';
import { isConflict } from '../../../kube/client/errors.ts';
import { messageOf } from '../../../util/errors.ts';
import { redactByShape } from '../../../util/redact.ts';

/** What went wrong with one class, fit for a status or an Event. */
export function toProblem(error: unknown): ConditionError {
  if (error instanceof ConditionError) return error;
  if (isConflict(error)) return new ConditionError('Reconciling', 'it changed meanwhile', { retry: true });
  return new ConditionError('RequestFailed', redactByShape(messageOf(error), STAMP_HEADER), { retry: true });
}
