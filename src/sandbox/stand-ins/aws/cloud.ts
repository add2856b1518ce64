import { randomUUID } from 'node:crypto';
import { EventEmitter } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import XmlBuilder from 'fast-xml-builder';
import { digest } from '../../../util/digest.ts';
import { messageOf } from '../../../util/errors.ts';
import { closeServer, listenOnLoopback } from '../../servers/loopback.ts';
import {
  createTags,
  deleteLaunchTemplate,
  describeInstances,
  describeInstanceTypes,
  describeLaunchTemplates,
  describeVolumes,
  terminateInstances,
  type LaunchTemplate,
} from './ec2.ts';
import { AwsError, Iam, TRUSTED_SUBJECT, type Session } from './iam.ts';
import { DEFAULT_VPC, newInstance, regionOf, type Instance } from './instances.ts';
import { profileCall, type InstanceProfile } from './profiles.ts';
import { describeDhcpOptions, describeVpcs, type DhcpDomains } from './vpcs.ts';

const ASSUME_ROLE = 'AssumeRoleWithWebIdentity';
const SHUTDOWN_MS = 100;
const MAX_CLOCK_SKEW_MS = 15 * 60_000;

export type Action =
  | typeof ASSUME_ROLE
  | 'DescribeInstances'
  | 'TerminateInstances'
  | 'DescribeInstanceTypes'
  | 'DescribeVolumes'
  | 'DescribeVpcs'
  | 'DescribeDhcpOptions'
  | 'CreateTags'
  | 'DescribeLaunchTemplates'
  | 'DeleteLaunchTemplate'
  | 'ListInstanceProfiles'
  | 'GetInstanceProfile'
  | 'RemoveRoleFromInstanceProfile'
  | 'DeleteInstanceProfile';

export interface Failure {
  code?: string;
  message?: string;
  status?: number;
  /** How many calls fail. Default: all, until `recover`. */
  times?: number;
}

/** For `fail`: the account has used up its calls. */
export const THROTTLED: Failure = {
  code: 'RequestLimitExceeded',
  message: 'Request limit exceeded.',
  status: 503,
};

/** A subnet or a security group. */
export interface Tagged {
  id: string;
  tags: Record<string, string>;
}

const xml = new XmlBuilder({});

/** A stand-in for EC2, IAM and STS, which the AWS SDK reaches through `AWS_ENDPOINT_URL`. */
export class Cloud extends EventEmitter<{ launch: [Instance]; terminate: [Instance] }> {
  readonly iam = new Iam();
  readonly instances = new Map<string, Instance>();
  /** The stand-in Karpenter creates neither templates nor profiles, so a test adds its own. */
  readonly launchTemplates = new Set<LaunchTemplate>();
  readonly instanceProfiles = new Set<InstanceProfile>();
  readonly subnets: (Tagged & { zone: string })[] = [];
  /** The ids of subnets from which only a machine with a public address reaches anything. */
  readonly subnetsWithoutNat = new Set<string>();
  readonly securityGroups: Tagged[] = [];
  readonly dhcpDomains: DhcpDomains = new Map();
  /** The architecture of each image, by id. */
  readonly images = new Map<string, string>();
  /** Every call over HTTP, oldest first. The stand-in Karpenter makes none. */
  readonly calls: { action: string; parameters: Record<string, string> }[] = [];
  latencyMs = 0;
  /** How long a new instance stays out of reads. */
  visibilityDelayMs = 0;
  pageSize = 1000;
  emptyPages = false;
  /** How far the cloud's clock is ahead of this machine's, for signatures. */
  clockOffsetMs = 0;
  url = '';
  readonly #failures = new Map<string, Required<Failure>>();
  readonly #server = createServer((request, response) => {
    this.#answer(request).then(
      ([status, body]) => {
        const date = new Date(Date.now() + this.clockOffsetMs).toUTCString();
        response.writeHead(status, { 'content-type': 'text/xml', date }).end(xml.build(body));
      },
      () => response.destroy(),
    );
  });

  static async start(): Promise<Cloud> {
    const cloud = new Cloud();
    cloud.url = `http://${await listenOnLoopback(cloud.#server)}`;
    return cloud;
  }

  close(): void {
    closeServer(this.#server);
  }

  /** The id of a release's image, which exists from then on. */
  image(release: string, arch: string): string {
    const id = `ami-${digest([release, arch], 17)}`;
    this.images.set(id, arch);
    return id;
  }

  launch(fields: Partial<Instance> = {}): Instance {
    const visibleAt = Date.now() + this.visibilityDelayMs;
    const dhcpDomain = this.dhcpDomains.get(fields.vpcId ?? DEFAULT_VPC);
    const instance = newInstance(this.instances.size, { visibleAt, dhcpDomain, ...fields });
    this.instances.set(instance.id, instance);
    this.emit('launch', instance);
    return instance;
  }

  terminate(id: string): void {
    const instance = this.instances.get(id);
    if (!instance || instance.state === 'shutting-down' || instance.state === 'terminated') return;
    instance.state = 'shutting-down';
    this.emit('terminate', instance);
    setTimeout(() => (instance.state = 'terminated'), SHUTDOWN_MS).unref();
  }

  /** The instances with this cluster's tag that are not terminated. */
  instancesOf(infraID: string): Instance[] {
    return [...this.instances.values()].filter(
      ({ state, tags }) => state !== 'terminated' && `kubernetes.io/cluster/${infraID}` in tags,
    );
  }

  callCount(action: Action): number {
    return this.calls.filter((call) => call.action === action).length;
  }

  fail(action: Action, failure: Failure = {}): void {
    const code = action.includes('InstanceProfile') ? 'AccessDenied' : 'UnauthorizedOperation';
    const defaults = { code, message: `${action} is not allowed`, status: 403 };
    this.#failures.set(action, { ...defaults, times: Infinity, ...failure });
  }

  /** Ends the failures of one action, or of all. */
  recover(action?: Action): void {
    if (action) this.#failures.delete(action);
    else this.#failures.clear();
  }

  async #answer(request: IncomingMessage): Promise<[number, object]> {
    const query = new Map(new URLSearchParams(await text(request)));
    const action = query.get('Action') ?? '';
    const { WebIdentityToken, ...parameters } = Object.fromEntries(query);
    this.calls.push({ action, parameters });
    const scope = credentialScope(request);
    if (this.latencyMs > 0) await sleep(this.latencyMs, undefined, { ref: false });
    try {
      const failure = this.#failures.get(action);
      if (failure && failure.times > 0) {
        failure.times -= 1;
        throw new AwsError(failure.code, failure.message, failure.status);
      }
      const result =
        action === ASSUME_ROLE
          ? await this.#assumeRole(parameters, WebIdentityToken ?? '')
          : this.#signedCall(action, query, request);
      return [200, { [`${action}Response`]: result }];
    } catch (error) {
      const { code, status } = error instanceof AwsError ? error : { code: 'InternalError', status: 500 };
      const detail = { Code: code, Message: messageOf(error) };
      return scope.service !== 'ec2'
        ? [status, { ErrorResponse: { Error: { Type: 'Sender', ...detail }, RequestId: randomUUID() } }]
        : [status, { Response: { Errors: { Error: detail }, RequestID: randomUUID() } }];
    }
  }

  async #assumeRole(parameters: Record<string, string>, token: string): Promise<object> {
    if (!/^[\w+=,.@-]{2,64}$/.test(parameters.RoleSessionName ?? '')) {
      throw new AwsError('ValidationError', 'RoleSessionName must be 2 to 64 of [\\w+=,.@-]');
    }
    const session = await this.iam.assumeRole(parameters.RoleArn ?? '', token);
    return {
      [`${ASSUME_ROLE}Result`]: {
        SubjectFromWebIdentityToken: TRUSTED_SUBJECT,
        Credentials: {
          AccessKeyId: session.accessKeyId,
          SecretAccessKey: session.secretAccessKey,
          SessionToken: session.sessionToken,
          Expiration: session.expiration.toISOString(),
        },
      },
    };
  }

  #signedCall(action: string, query: Map<string, string>, request: IncomingMessage): object {
    const { headers } = request;
    const { accessKeyId, region, service } = credentialScope(request);
    const signedAt = String(headers['x-amz-date']).replace(/(....)(..)(..T..)(..)/, '$1-$2-$3:$4:');
    if (Math.abs(Date.parse(signedAt) - Date.now() - this.clockOffsetMs) > MAX_CLOCK_SKEW_MS) {
      throw new AwsError('RequestExpired', 'Request has expired');
    }
    const session = this.iam.authenticate(accessKeyId, headers['x-amz-security-token']);
    if (service === 'ec2') return this.#ec2(action, query, session, region);
    if (service !== 'iam') throw new AwsError('InvalidAction', `The sandbox lacks the service ${service}`);
    const partition = session.roleARN.split(':')[1] ?? '';
    return profileCall(action, { query, partition, account: session.account }, this.instanceProfiles, this);
  }

  #ec2(action: string, query: Map<string, string>, { account }: Session, region: string): object {
    if (action === 'DescribeVpcs') return describeVpcs(query);
    if (action === 'DescribeDhcpOptions') return describeDhcpOptions(query, this.dhcpDomains, region);
    const visible = [...this.instances.values()].filter(
      (instance) =>
        instance.account === account &&
        regionOf(instance.zone) === region &&
        instance.visibleAt <= Date.now(),
    );
    if (action === 'DescribeInstances') return describeInstances(query, visible, this);
    if (action === 'DescribeInstanceTypes') return describeInstanceTypes(query, this);
    if (action === 'DescribeVolumes') return describeVolumes(query, visible, this);
    if (action === 'CreateTags') return createTags(query, visible);
    if (action === 'TerminateInstances')
      return terminateInstances(query, visible, (id) => this.terminate(id));
    const templates = [...this.launchTemplates].filter(
      (template) => template.account === account && template.region === region,
    );
    if (action === 'DescribeLaunchTemplates') return describeLaunchTemplates(query, templates, this);
    if (action === 'DeleteLaunchTemplate')
      return deleteLaunchTemplate(query, templates, (template) => this.launchTemplates.delete(template));
    throw new AwsError('InvalidAction', `The sandbox lacks ${action}`);
  }
}

/** What a request's signature names. All are empty for an unsigned request. */
export function credentialScope({
  headers,
}: IncomingMessage): Record<'accessKeyId' | 'region' | 'service', string> {
  const [, accessKeyId = '', region = '', service = ''] =
    /Credential=(\w+)\/\d+\/([\w-]+)\/(\w+)\//.exec(headers.authorization ?? '') ?? [];
  return { accessKeyId, region, service };
}
