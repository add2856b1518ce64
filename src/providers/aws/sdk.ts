// Every call that we make to AWS. Loaded on first use, since the SDK is large.
import { Agent } from 'node:https';
import { DescribeInstancesCommand, EC2Client, TerminateInstancesCommand } from '@aws-sdk/client-ec2';
import { AssumeRoleWithWebIdentityCommand, STSClient } from '@aws-sdk/client-sts';
import { NodeHttpHandler } from '@smithy/node-http-handler';
import { HttpsProxyAgent } from 'https-proxy-agent';
import { getProxyForUrl } from 'proxy-from-env';
import * as z from 'zod';

export interface Session {
  accessKeyId: string;
  secretAccessKey: string;
  sessionToken: string;
  expiration: Date;
}

export interface Call {
  region: string;
  signal: AbortSignal;
}

const PAGE_SIZE = 1000;

const Assumed = z.object({
  AccessKeyId: z.string(),
  SecretAccessKey: z.string(),
  SessionToken: z.string(),
  Expiration: z.date(),
});

// Clients are cheap and hold a tenant's credentials, so each call makes its own; only connections are shared.
const handlers = new Map<string, NodeHttpHandler>();

function clientSettings(region: string): {
  region: string;
  requestHandler: NodeHttpHandler;
  defaultsMode: 'standard';
} {
  const proxy = getProxyForUrl(process.env.AWS_ENDPOINT_URL ?? `https://ec2.${region}.amazonaws.com`);
  // Unbounded sockets: one tenant's slow calls must not queue another's.
  const pooling = { keepAlive: true, maxSockets: Infinity, maxFreeSockets: 8 };
  const requestHandler =
    handlers.get(proxy) ??
    new NodeHttpHandler({
      connectionTimeout: 5000,
      requestTimeout: 15_000,
      throwOnRequestTimeout: true,
      httpAgent: pooling,
      httpsAgent: proxy ? new HttpsProxyAgent(proxy, pooling) : new Agent(pooling),
    });
  handlers.set(proxy, requestHandler);
  // A fixed mode, since "auto" would ask the instance metadata service.
  return { region, requestHandler, defaultsMode: 'standard' };
}

export async function assumeRole({ region, signal }: Call, roleARN: string, token: string): Promise<Session> {
  const client = new STSClient({
    ...clientSettings(region),
    // The call is unsigned. This keeps the SDK's default chain, and so the operator's own identity, out of reach.
    credentials: () => Promise.reject(new Error('only web identity may be used')),
  });
  const command = new AssumeRoleWithWebIdentityCommand({
    RoleArn: roleARN,
    RoleSessionName: 'autoprovision',
    WebIdentityToken: token,
  });
  const assumed = Assumed.parse((await client.send(command, { abortSignal: signal })).Credentials);
  return {
    accessKeyId: assumed.AccessKeyId,
    secretAccessKey: assumed.SecretAccessKey,
    sessionToken: assumed.SessionToken,
    expiration: assumed.Expiration,
  };
}

export async function describeInstances(
  { region, signal }: Call,
  credentials: Session,
  filters: Record<string, string[]>,
): Promise<unknown[]> {
  const client = new EC2Client({ ...clientSettings(region), credentials });
  const Filters = Object.entries(filters).map(([Name, Values]) => ({ Name, Values }));
  const instances: unknown[] = [];
  let NextToken: string | undefined;
  do {
    const command = new DescribeInstancesCommand({ Filters, MaxResults: PAGE_SIZE, NextToken });
    const page = await client.send(command, { abortSignal: signal });
    instances.push(...(page.Reservations ?? []).flatMap((reservation) => reservation.Instances ?? []));
    NextToken = page.NextToken;
  } while (NextToken);
  return instances;
}

export async function terminateInstances(
  { region, signal }: Call,
  credentials: Session,
  ids: string[],
): Promise<void> {
  const client = new EC2Client({ ...clientSettings(region), credentials });
  await client.send(new TerminateInstancesCommand({ InstanceIds: ids }), { abortSignal: signal });
}
