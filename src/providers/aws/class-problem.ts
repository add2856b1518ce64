import { STAMP_HEADER } from '../../bootstrap/stamp.ts';
import { Blocked } from '../../contracts/blocked.ts';
import { isConflict, messageOf } from '../../kube/errors.ts';

/** What went wrong with one class, fit for a status or an Event. */
export function toProblem(name: string, error: unknown): Blocked {
  const about = (cause: string): string => `EC2NodeClass ${name}: ${cause}`;
  if (error instanceof Blocked)
    return new Blocked(error.reason, about(error.message), { retry: error.retry });
  if (isConflict(error)) return new Blocked('Reconciling', about('it changed meanwhile'), { retry: true });
  return new Blocked('RequestFailed', about(withoutUserData(messageOf(error))), { retry: true });
}

/** A refusal may quote the object that we sent. */
function withoutUserData(message: string): string {
  return message
    .replace(/Bearer [^\s"\\]+/g, 'Bearer ...')
    .replace(/\{.*ignition.*\}/s, '...')
    .replace(new RegExp(`${STAMP_HEADER}.*`, 's'), '...');
}
