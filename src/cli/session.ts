import { Session } from '../commands/session.ts';
import { loadEndpoint } from '../kube/kubeconfig/load.ts';
import type { ReportFlags } from './flags.ts';

export async function withSession<T>(flags: ReportFlags, work: (session: Session) => Promise<T>): Promise<T> {
  const session = new Session(loadEndpoint(flags), flags.namespace);
  return work(session).finally(() => session.close());
}

/** Starts the work once the whole fleet has been read. */
export function withFleet<T>(flags: ReportFlags, work: (session: Session) => T | Promise<T>): Promise<T> {
  return withSession(flags, async (session) => {
    await session.ready();
    return work(session);
  });
}
