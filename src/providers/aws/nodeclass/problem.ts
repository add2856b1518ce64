import { STAMP_HEADER } from '../../../bootstrap/stamp.ts';
import { ConditionError } from '../../../contracts/condition-error.ts';
import { isConflict } from '../../../kube/client/errors.ts';
import { messageOf } from '../../../util/errors.ts';
import { redactByShape } from '../../../util/redact.ts';

/** What went wrong with one class, fit for a status or an Event. */
export function toProblem(name: string, error: unknown): ConditionError {
  const about = (cause: string): string => `EC2NodeClass ${name}: ${cause}`;
  if (error instanceof ConditionError)
    return new ConditionError(error.reason, about(error.message), { retry: error.retry });
  if (isConflict(error))
    return new ConditionError('Reconciling', about('it changed meanwhile'), { retry: true });
  return new ConditionError('RequestFailed', about(redactByShape(messageOf(error), STAMP_HEADER)), {
    retry: true,
  });
}
