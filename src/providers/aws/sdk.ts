// The operator's calls to AWS, except for those in iam/calls.ts. Loaded on first use, since the SDK is large.
import { Agent } from 'node:https';
import {
  CreateTagsCommand,
  DeleteLaunchTemplateCommand,
  DescribeDhcpOptionsCommand,
  DescribeVpcsCommand,
  EC2Client,
  type EC2ClientConfig,
  paginateDescribeInstances,
  paginateDescribeInstanceTypes,
  paginateDescribeLaunchTemplates,
  paginateDescribeVolumes,
  TerminateInstancesCommand,
} from '@aws-sdk/client-ec2';
import { AssumeRoleWithWebIdentityCommand, STSClient, type STSClientConfig } from '@aws-sdk/client-sts';
import { NodeHttpHandler } from '@smithy/node-http-handler';
import { HttpsProxyAgent } from 'https-proxy-agent';
import { getProxyForUrl } from 'proxy-from-env';
import * as z from 'zod';
import type { IamCalls } from './iam/calls.ts';

export interface Call {
  region: string;
  signal: AbortSignal;
}

export type SignedCall = Call & { credentials: Session };
type Filters = Record<string, string[]>;

const PAGE_SIZE = 1000;
const TEMPLATE_PAGE_SIZE = 200;
const TYPE_PAGE_SIZE = 100;
const VOLUME_PAGE_SIZE = 500;

const Session = z
  .object({
    AccessKeyId: z.string(),
    SecretAccessKey: z.string(),
    SessionToken: z.string(),
    Expiration: z.date(),
  })
  .transform((assumed) => ({
    accessKeyId: assumed.AccessKeyId,
    secretAccessKey: assumed.SecretAccessKey,
    sessionToken: assumed.SessionToken,
    expiration: assumed.Expiration,
  }));
export type Session = z.infer<typeof Session>;

/**
 * An SDK client is cheap and contains a tenant's credentials, so each call makes its own. All clusters share what is
 * kept here: the connections, and what the SDK has learnt about the error of our clock.
 */
export class AwsSdk {
  readonly #handlersByProxy = new Map<string, NodeHttpHandler>();
  readonly #settings = sharedSettings({
    // The proxy is chosen for each request, because only the SDK knows which host the request goes to.
    handle: (request, options) => {
      const { protocol, hostname, port } = request;
      const proxy = getProxyForUrl(`${protocol}//${hostname}${port ? `:${port}` : ''}`);
      const handler = this.#handlersByProxy.get(proxy) ?? newHandler(proxy);
      this.#handlersByProxy.set(proxy, handler);
      return handler.handle(request, options);
    },
  });
  #systemClockOffset = 0;

  async assumeRole({ region, signal }: Call, roleARN: string, token: string): Promise<Session> {
    const client = new STSClient({
      ...this.#settings,
      region,
      // The call is unsigned. This keeps the SDK's default chain, and so the operator's own identity, out of reach.
      credentials: () => Promise.reject(new Error('only web identity may be used')),
    });
    const command = new AssumeRoleWithWebIdentityCommand({
      RoleArn: roleARN,
      RoleSessionName: 'autoprovision',
      WebIdentityToken: token,
    });
    return Session.parse((await client.send(command, { abortSignal: signal })).Credentials);
  }

  describeInstances(call: SignedCall, filters: Filters): Promise<unknown[]> {
    return this.#withEc2(call, async (client, options) => {
      const pages = paginateDescribeInstances({ client, pageSize: PAGE_SIZE }, filtered(filters), options);
      const instances: unknown[] = [];
      for await (const { Reservations = [] } of pages) {
        instances.push(...Reservations.flatMap((reservation) => reservation.Instances ?? []));
      }
      return instances;
    });
  }

  /** Without names, it gives every type of the region. */
  describeInstanceTypes(call: SignedCall, names: string[] | undefined): Promise<unknown[]> {
    return this.#withEc2(call, async (client, options) => {
      const paging = { client, pageSize: TYPE_PAGE_SIZE };
      const input = names && names.length <= TYPE_PAGE_SIZE ? filtered({ 'instance-type': names }) : {};
      const types: unknown[] = [];
      for await (const page of paginateDescribeInstanceTypes(paging, input, options)) {
        types.push(...(page.InstanceTypes ?? []));
      }
      return types;
    });
  }

  describeVolumes(call: SignedCall, filters: Filters): Promise<unknown[]> {
    return this.#withEc2(call, async (client, options) => {
      const paging = { client, pageSize: VOLUME_PAGE_SIZE };
      const volumes: unknown[] = [];
      for await (const page of paginateDescribeVolumes(paging, filtered(filters), options)) {
        volumes.push(...(page.Volumes ?? []));
      }
      return volumes;
    });
  }

  async terminateInstances(call: SignedCall, ids: string[]): Promise<void> {
    const command = new TerminateInstancesCommand({ InstanceIds: ids });
    await this.#withEc2(call, (client, options) => client.send(command, options));
  }

  async describeVpc(call: SignedCall, id: string): Promise<unknown> {
    const command = new DescribeVpcsCommand({ VpcIds: [id] });
    const answer = await this.#withEc2(call, (client, options) => client.send(command, options));
    return answer.Vpcs?.[0];
  }

  async describeDhcpOptions(call: SignedCall, id: string): Promise<unknown> {
    const command = new DescribeDhcpOptionsCommand({ DhcpOptionsIds: [id] });
    const answer = await this.#withEc2(call, (client, options) => client.send(command, options));
    return answer.DhcpOptions?.[0];
  }

  async createTags(call: SignedCall, ids: string[], tags: Record<string, string>): Promise<void> {
    const Tags = Object.entries(tags).map(([Key, Value]) => ({ Key, Value }));
    const command = new CreateTagsCommand({ Resources: ids, Tags });
    await this.#withEc2(call, (client, options) => client.send(command, options));
  }

  describeLaunchTemplates(call: SignedCall, filters: Filters): Promise<unknown[]> {
    return this.#withEc2(call, async (client, options) => {
      const paging = { client, pageSize: TEMPLATE_PAGE_SIZE };
      const templates: unknown[] = [];
      for await (const page of paginateDescribeLaunchTemplates(paging, filtered(filters), options)) {
        templates.push(...(page.LaunchTemplates ?? []));
      }
      return templates;
    });
  }

  async deleteLaunchTemplate(call: SignedCall, id: string): Promise<void> {
    const command = new DeleteLaunchTemplateCommand({ LaunchTemplateId: id });
    await this.#withEc2(call, (client, options) => client.send(command, options));
  }

  async iam(call: SignedCall): Promise<IamCalls> {
    const iam = await import('./iam/calls.ts');
    return new iam.IamCalls(this.#config(call), call.signal);
  }

  async #withEc2<T>(
    call: SignedCall,
    work: (client: EC2Client, options: { abortSignal: AbortSignal }) => Promise<T>,
  ): Promise<T> {
    const client = new EC2Client(this.#config(call));
    const result = await work(client, { abortSignal: call.signal });
    this.#systemClockOffset = client.config.systemClockOffset;
    return result;
  }

  #config({ region, credentials }: SignedCall): EC2ClientConfig & STSClientConfig {
    return { ...this.#settings, region, credentials, systemClockOffset: this.#systemClockOffset };
  }
}

function filtered(filters: Filters): { Filters: { Name: string; Values: string[] }[] } {
  return { Filters: Object.entries(filters).map(([Name, Values]) => ({ Name, Values })) };
}

/** Each new client would look these up in the environment and in files, which costs more than its call. */
function sharedSettings(requestHandler: Pick<NodeHttpHandler, 'handle'>): EC2ClientConfig & STSClientConfig {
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
  // Sockets are not limited, so that one tenant's slow calls do not delay another's.
  const pooling = { keepAlive: true, maxSockets: Infinity, maxFreeSockets: 8 };
  return new NodeHttpHandler({
    connectionTimeout: 5000,
    requestTimeout: 15_000,
    throwOnRequestTimeout: true,
    httpAgent: pooling,
    httpsAgent: proxy ? new HttpsProxyAgent(proxy, pooling) : new Agent(pooling),
  });
}
