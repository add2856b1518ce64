import { withoutSecrets } from '../kube/redact.ts';

/** A refusal may quote the request, as a signature mismatch or a proxy does, and its message goes into a status. */
export async function hiding<T>(secrets: string[], call: Promise<T>): Promise<T> {
  try {
    return await call;
  } catch (error) {
    if (error instanceof Error) error.message = withoutSecrets(error.message, secrets);
    throw error;
  }
}
