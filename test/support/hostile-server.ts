import { once } from 'node:events';
import { createSecureServer, type Http2ServerResponse, type Http2Session } from 'node:http2';
import { Readable } from 'node:stream';
import { Secrets } from '../../src/kube/objects/resources.ts';
import type { Sandbox } from '../../src/sandbox/sandbox.ts';
import { kubeconfigText } from '../../src/sandbox/servers/clients.ts';
import { freePort } from '../../src/sandbox/servers/processes.ts';
import type { Tenant } from '../../src/sandbox/stand-ins/hypershift/tenant.ts';
import { base64 } from '../../src/util/schemas.ts';

type Behaviour = (response: Http2ServerResponse, isWatch: boolean) => void;

const page = (more?: string): string =>
  JSON.stringify({ metadata: { resourceVersion: '1', continue: more }, items: [] });

function repeat(response: Http2ServerResponse, text: string): void {
  const chunk = Buffer.from(text);
  const source = new Readable({ read: () => source.push(chunk) });
  source.pipe(response);
}

function onWatch(misbehave: (response: Http2ServerResponse) => void): Behaviour {
  return (response, isWatch) => (isWatch ? misbehave(response) : void response.end(page()));
}

const BOOKMARK = `${JSON.stringify({ type: 'BOOKMARK', object: { metadata: { resourceVersion: '1' } } })}\n`;

/** What no real API server can be made to do. */
export const MISBEHAVIOURS = {
  'an endless watch line': onWatch((response) => repeat(response, 'x'.repeat(65_536))),
  'endless watch events': onWatch((response) => repeat(response, BOOKMARK.repeat(1000))),
  'a watch that never begins': onWatch(() => undefined),
  'an endless answer': (response) => repeat(response, ' '.repeat(65_536)),
  'endless pages': (response) => void response.end(page('more')),
  'lists that always expire': (response) => void response.writeHead(410).end(),
  'a byte each second': (response) => {
    const timer = setInterval(() => response.write(' '), 1000);
    response.on('close', () => clearInterval(timer));
  },
  'no answer': () => undefined,
} satisfies Record<string, Behaviour>;

/** Points a hosted cluster's kubeconfig at a server that misbehaves. Resolves to the way to point it back. */
export async function misbehave(
  sandbox: Sandbox,
  { guest, controlPlaneNamespace }: Tenant,
  how: keyof typeof MISBEHAVIOURS,
): Promise<() => Promise<void>> {
  const sessions = new Set<Http2Session>();
  const server = createSecureServer(await guest.authority.issueServer(['127.0.0.1']), (request, response) =>
    MISBEHAVIOURS[how](response, request.url.includes('watch=true')),
  );
  server.on('session', (session) => sessions.add(session));
  const port = await freePort();
  await once(server.listen(port, '127.0.0.1'), 'listening');

  const pointAt = async (address: string): Promise<void> => {
    const kubeconfig = base64(kubeconfigText({ ...guest.access, server: address }));
    const secret = { namespace: controlPlaneNamespace, name: 'admin-kubeconfig' };
    await sandbox.management.client.patch(Secrets, secret, { data: { kubeconfig } });
  };
  await pointAt(`https://127.0.0.1:${port}`);
  return async () => {
    await pointAt(guest.server);
    server.close();
    for (const session of sessions) session.destroy();
  };
}
