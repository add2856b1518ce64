import { withoutSecrets } from '../kube/redact.ts';

/**
 * A refusal may quote the request, as a signature mismatch or a proxy does, and its message goes into a status.
 * `sent` is asked only after the failure, since a call may renew its token on the way.
 */
export async function hiding<T>(sent: () => string[], call: Promise<T>): Promise<T> {
  try {
    return await call;
  } catch (error) {
    if (error instanceof Error) error.message = withoutSecrets(error.message, sent());
    throw error;
  }
}
