// Each request carries a live Azure token. So we read no header but the content type, and never echo the path.
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { UserDataError } from '../../../bootstrap/errors.ts';
import { systemClock } from '../../../util/clock.ts';
import { log } from '../../../util/log.ts';
import { describeIssues } from '../../../util/schemas.ts';
import { oneLine } from '../../../util/text.ts';
import { nullAsAbsent, ProvisionValues, Refusal, type ProvisionProfile } from './profile.ts';
import { reply } from './reply.ts';
import { Source } from './source.ts';

export interface ServerOptions {
  /** The file that the operator keeps current. */
  data: string;
  subscription: string;
  resourceGroup: string;
  clusterName: string;
}

const MAX_BODY_BYTES = 128 * 1024;
const REQUEST_TIMEOUT_MS = 10_000;

export function bootstrappingPath({
  subscription,
  resourceGroup,
  clusterName,
}: Omit<ServerOptions, 'data'>): string {
  const group = `/subscriptions/${subscription}/resourceGroups/${resourceGroup}`;
  return `${group}/providers/Microsoft.ContainerService/managedclusters/${clusterName}/nodeBootstrapping`;
}

/** Answers Azure Karpenter's node bootstrapping requests for one cluster. */
export function bootstrapServer(options: ServerOptions, clock = systemClock): Server {
  const source = new Source(options.data);
  const path = bootstrappingPath(options);

  async function serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    try {
      checkHead(request, path);
      const profile = readProfile(await readBody(request));
      send(response, 200, reply(source.current(clock.now()), profile));
      log.info({ vmSize: oneLine(profile.vmSize, 80) }, 'served bootstrap data');
    } catch (error) {
      const { status, message } = toRefusal(error);
      // Karpenter puts the body into the NodeClaim's condition.
      send(response, status, oneLine(message));
      log.warn({ status }, oneLine(message));
    }
  }
  const limits = { requestTimeout: REQUEST_TIMEOUT_MS, headersTimeout: REQUEST_TIMEOUT_MS };
  return createServer(limits, (request, response) => void serve(request, response));
}

function checkHead({ url = '', method, headers }: IncomingMessage, path: string): void {
  // Azure's resource names are case-insensitive.
  if (url.toLowerCase() !== path.toLowerCase()) throw new Refusal(404, `the only path served is ${path}`);
  if (method !== 'GET') throw new Refusal(405, 'the method must be GET, with a JSON body');
  if (!/^application\/json\s*(;|$)/i.test(headers['content-type'] ?? '')) {
    throw new Refusal(415, 'the Content-Type must be application/json');
  }
}

/** Reads past the limit without keeping it, so that the client gets the answer and not a reset. */
async function readBody(request: AsyncIterable<Buffer>): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of request) {
    size += chunk.length;
    if (size <= MAX_BODY_BYTES) chunks.push(chunk);
  }
  if (size > MAX_BODY_BYTES) throw new Refusal(413, `the body is larger than ${MAX_BODY_BYTES} bytes`);
  return Buffer.concat(chunks).toString();
}

function readProfile(body: string): ProvisionProfile {
  let json: unknown;
  try {
    json = JSON.parse(body, nullAsAbsent);
  } catch {
    throw new Refusal(400, 'the body is not JSON');
  }
  const result = ProvisionValues.safeParse(json);
  if (!result.success) throw new Refusal(400, `the body is invalid: ${describeIssues(result.error)}`);
  return result.data.provisionProfile;
}

/** Passes on only our own messages, because another library's could quote the userdata. */
function toRefusal(error: unknown): Refusal {
  if (error instanceof Refusal) return error;
  if (error instanceof UserDataError)
    return new Refusal(503, `the bootstrap data cannot be used: ${error.message}`);
  return new Refusal(500, `the request failed with ${error instanceof Error ? error.name : 'an error'}`);
}

function send(response: ServerResponse, status: number, body: unknown): void {
  const headers = { 'content-type': 'application/json', 'cache-control': 'no-store' };
  response
    .writeHead(status, { ...headers, ...(status === 405 && { allow: 'GET' }) })
    .end(JSON.stringify(body));
}
