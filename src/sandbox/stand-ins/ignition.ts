import { once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { get } from 'node:https';
import { text } from 'node:stream/consumers';
import * as z from 'zod';
import { base64, Base64Text, jsonText } from '../../util/schemas.ts';
import { requireLoopback } from '../servers/loopback.ts';

export const BOOTSTRAP_KUBECONFIG = '/etc/kubernetes/kubeconfig';
export const KUBELET_CONFIG = '/etc/kubernetes/kubelet.conf';
/** Stands for the release's container images, which a machine of another architecture cannot run. */
export const PAYLOAD_ARCH = '/etc/sandbox-payload-arch';

const DATA_URL = 'data:text/plain;base64,';

export function dataUrl(content: string): string {
  return DATA_URL + base64(content);
}

const Inline = z.object({
  source: z
    .string()
    .startsWith(DATA_URL)
    .transform((url) => url.slice(DATA_URL.length))
    .pipe(Base64Text),
});
const Header = z.object({ name: z.string(), value: z.string() });
const Pointer = jsonText(
  z.object({
    ignition: z.object({
      security: z.object({ tls: z.object({ certificateAuthorities: z.array(Inline) }) }),
      config: z.object({ merge: z.tuple([z.object({ source: z.url(), httpHeaders: z.array(Header) })]) }),
    }),
  }),
);
const Payload = jsonText(
  z.object({ storage: z.object({ files: z.array(z.object({ path: z.string(), contents: Inline })) }) }),
);

/** Follows userdata to its payload, as Ignition does. Resolves to the payload's files, by path. */
export async function fetchPayload(userData: string, signal?: AbortSignal): Promise<Map<string, string>> {
  const { security, config } = Pointer.parse(userData).ignition;
  const [{ source, httpHeaders }] = config.merge;
  const request = get(requireLoopback(source), {
    ca: security.tls.certificateAuthorities.map((authority) => authority.source),
    headers: Object.fromEntries(httpHeaders.map(({ name, value }) => [name, value])),
    agent: false,
    signal,
  });
  const [response] = (await once(request, 'response')) as [IncomingMessage];
  const body = await text(response);
  if (response.statusCode !== 200) throw new Error(`the ignition server answered ${response.statusCode}`);
  return new Map(Payload.parse(body).storage.files.map(({ path, contents }) => [path, contents.source]));
}
