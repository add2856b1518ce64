import { Session } from '../fleet/reports/session.ts';
import { loadEndpoint } from '../kube/kubeconfig.ts';
import type { ReportFlags } from './flags.ts';

export async function withSession<T>(flags: ReportFlags, work: (session: Session) => Promise<T>): Promise<T> {
  const endpoint = loadEndpoint(flags);
  if (!URL.canParse(endpoint.server))
    throw new Error(`the kubeconfig's server is not a URL: ${endpoint.server}`);
  const session = new Session(endpoint, flags.namespace);
  return work(session).finally(() => session.close());
}

/** Starts the work once the whole fleet has been read. */
export function withFleet<T>(flags: ReportFlags, work: (session: Session) => T | Promise<T>): Promise<T> {
  return withSession(flags, async (session) => {
    await session.ready();
    return work(session);
  });
}
