// Every call that we make to AWS. Loaded on first use, since the SDK is large.
import { Agent } from 'node:https';
import {
  DeleteLaunchTemplateCommand,
  DescribeInstancesCommand,
  DescribeLaunchTemplatesCommand,
  EC2Client,
  type EC2ClientConfig,
  TerminateInstancesCommand,
} from '@aws-sdk/client-ec2';
import { AssumeRoleWithWebIdentityCommand, STSClient, type STSClientConfig } from '@aws-sdk/client-sts';
import { NodeHttpHandler } from '@smithy/node-http-handler';
import { HttpsProxyAgent } from 'https-proxy-agent';
import { getProxyForUrl } from 'proxy-from-env';
import * as z from 'zod';
import type * as iamClient from './iam-client.ts';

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
const TEMPLATE_PAGE_SIZE = 200;

const Assumed = z.object({
  AccessKeyId: z.string(),
  SecretAccessKey: z.string(),
  SessionToken: z.string(),
  Expiration: z.date(),
});

// Clients are cheap and hold a tenant's credentials, so each call makes its own. They share the connections, by
// proxy, and what the SDK has learnt of our clock's error.
const handlers = new Map<string, NodeHttpHandler>();
let systemClockOffset = 0;

/** Chooses by the request, since only the SDK knows the host for a service, a partition and the endpoint settings. */
const requestHandler: Pick<NodeHttpHandler, 'handle'> = {
  handle(request, options) {
    const { protocol, hostname, port } = request;
    const proxy = getProxyForUrl(`${protocol}//${hostname}${port ? `:${port}` : ''}`);
    const handler = handlers.get(proxy) ?? newHandler(proxy);
    handlers.set(proxy, handler);
    return handler.handle(request, options);
  },
};

const CLIENT_SETTINGS = sharedSettings();

/** Each new client would look these up in the environment and in files, which costs more than its call. */
function sharedSettings(): EC2ClientConfig & STSClientConfig {
  // A fixed mode, since "auto" would ask the instance metadata service.
  const fixed = { requestHandler, defaultsMode: 'standard' } as const;
  const { config } = new STSClient({ ...fixed, region: 'unused' });
  return {
    ...fixed,
    authSchemePreference: config.authSchemePreference,
    maxAttempts: config.maxAttempts,
    retryMode: config.retryMode,
    useDualstackEndpoint: config.useDualstackEndpoint,
    useFipsEndpoint: config.useFipsEndpoint,
    userAgentAppId: config.userAgentAppId,
  };
}

function newHandler(proxy: string): NodeHttpHandler {
  // Unbounded sockets: one tenant's slow calls must not queue another's.
  const pooling = { keepAlive: true, maxSockets: Infinity, maxFreeSockets: 8 };
  return new NodeHttpHandler({
    connectionTimeout: 5000,
    requestTimeout: 15_000,
    throwOnRequestTimeout: true,
    httpAgent: pooling,
    httpsAgent: proxy ? new HttpsProxyAgent(proxy, pooling) : new Agent(pooling),
  });
}

async function withEc2<T>(
  region: string,
  credentials: Session,
  work: (client: EC2Client) => Promise<T>,
): Promise<T> {
  const client = new EC2Client({ ...CLIENT_SETTINGS, region, credentials, systemClockOffset });
  const result = await work(client);
  systemClockOffset = client.config.systemClockOffset;
  return result;
}

/** From the region, the SDK finds the one endpoint that IAM has in that partition. */
async function withIam<T>(
  region: string,
  credentials: Session,
  work: (client: iamClient.IAMClient, iam: typeof iamClient) => Promise<T>,
): Promise<T> {
  const iam = await import('./iam-client.ts');
  return work(new iam.IAMClient({ ...CLIENT_SETTINGS, region, credentials, systemClockOffset }), iam);
}

export async function assumeRole({ region, signal }: Call, roleARN: string, token: string): Promise<Session> {
  const client = new STSClient({
    ...CLIENT_SETTINGS,
    region,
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
  const Filters = Object.entries(filters).map(([Name, Values]) => ({ Name, Values }));
  const instances: unknown[] = [];
  let NextToken: string | undefined;
  do {
    const command = new DescribeInstancesCommand({ Filters, MaxResults: PAGE_SIZE, NextToken });
    const page = await withEc2(region, credentials, (client) =>
      client.send(command, { abortSignal: signal }),
    );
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
  const command = new TerminateInstancesCommand({ InstanceIds: ids });
  await withEc2(region, credentials, (client) => client.send(command, { abortSignal: signal }));
}

export async function describeLaunchTemplates(
  { region, signal }: Call,
  credentials: Session,
  filters: Record<string, string[]>,
): Promise<unknown[]> {
  const Filters = Object.entries(filters).map(([Name, Values]) => ({ Name, Values }));
  const templates: unknown[] = [];
  let NextToken: string | undefined;
  do {
    const command = new DescribeLaunchTemplatesCommand({
      Filters,
      MaxResults: TEMPLATE_PAGE_SIZE,
      NextToken,
    });
    const page = await withEc2(region, credentials, (client) =>
      client.send(command, { abortSignal: signal }),
    );
    templates.push(...(page.LaunchTemplates ?? []));
    NextToken = page.NextToken;
  } while (NextToken);
  return templates;
}

export async function deleteLaunchTemplate(
  { region, signal }: Call,
  credentials: Session,
  id: string,
): Promise<void> {
  const command = new DeleteLaunchTemplateCommand({ LaunchTemplateId: id });
  await withEc2(region, credentials, (client) => client.send(command, { abortSignal: signal }));
}

export function listInstanceProfiles(
  { region, signal }: Call,
  credentials: Session,
  pathPrefix: string,
): Promise<unknown[]> {
  return withIam(region, credentials, async (client, { ListInstanceProfilesCommand }) => {
    const profiles: unknown[] = [];
    let Marker: string | undefined;
    do {
      const command = new ListInstanceProfilesCommand({ PathPrefix: pathPrefix, Marker });
      const page = await client.send(command, { abortSignal: signal });
      profiles.push(...(page.InstanceProfiles ?? []));
      Marker = page.IsTruncated ? page.Marker : undefined;
    } while (Marker);
    return profiles;
  });
}

export function getInstanceProfile(
  { region, signal }: Call,
  credentials: Session,
  name: string,
): Promise<unknown> {
  return withIam(region, credentials, async (client, { GetInstanceProfileCommand }) => {
    const command = new GetInstanceProfileCommand({ InstanceProfileName: name });
    return (await client.send(command, { abortSignal: signal })).InstanceProfile;
  });
}

export function removeRoleFromInstanceProfile(
  { region, signal }: Call,
  credentials: Session,
  name: string,
  role: string,
): Promise<void> {
  return withIam(region, credentials, async (client, { RemoveRoleFromInstanceProfileCommand }) => {
    const command = new RemoveRoleFromInstanceProfileCommand({ InstanceProfileName: name, RoleName: role });
    await client.send(command, { abortSignal: signal });
  });
}

export function deleteInstanceProfile(
  { region, signal }: Call,
  credentials: Session,
  name: string,
): Promise<void> {
  return withIam(region, credentials, async (client, { DeleteInstanceProfileCommand }) => {
    const command = new DeleteInstanceProfileCommand({ InstanceProfileName: name });
    await client.send(command, { abortSignal: signal });
  });
}
