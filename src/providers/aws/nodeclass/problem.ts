import { STAMP_HEADER } from '../../../bootstrap/stamp.ts';
import { ConditionError } from '../../../contracts/condition-error.ts';
import { isConflict } from '../../../kube/client/errors.ts';
import { messageOf } from '../../../util/errors.ts';

/** What went wrong with one class, fit for a status or an Event. */
export function toProblem(name: string, error: unknown): ConditionError {
  const about = (cause: string): string => `EC2NodeClass ${name}: ${cause}`;
  if (error instanceof ConditionError)
    return new ConditionError(error.reason, about(error.message), { retry: error.retry });
  if (isConflict(error))
    return new ConditionError('Reconciling', about('it changed meanwhile'), { retry: true });
  return new ConditionError('RequestFailed', about(withoutUserData(messageOf(error))), { retry: true });
}

/** A refusal may quote the object that we sent. */
function withoutUserData(message: string): string {
  const text = withoutIgnition(message.replace(/Bearer [^\s"\\]+/g, 'Bearer ...'));
  const stampAt = text.indexOf(STAMP_HEADER);
  return stampAt < 0 ? text : `${text.slice(0, stampAt)}...`;
}

/** Hides from the first brace to the last, or to the end if the quotation was cut short. */
function withoutIgnition(text: string): string {
  const start = text.indexOf('{');
  const wordAt = start < 0 ? -1 : text.indexOf('ignition', start);
  if (wordAt < 0) return text;
  const end = text.lastIndexOf('}');
  return `${text.slice(0, start)}...${end > wordAt ? text.slice(end + 1) : ''}`;
}
