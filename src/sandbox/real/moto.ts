import { createServer, type IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import XmlBuilder from 'fast-xml-builder';
import * as z from 'zod';
import { Base64Text, StringMap } from '../../util/schemas.ts';
import { closeServer, listenOnLoopback } from '../servers/loopback.ts';
import { freePort, Program, scratchFolder } from '../servers/processes.ts';
import { credentialScope, type Cloud } from '../stand-ins/aws/cloud.ts';
import { AwsError } from '../stand-ins/aws/iam.ts';
import { DEFAULT_ACCOUNT, DEFAULT_REGION, regionOf } from '../stand-ins/aws/instances.ts';
import { rigFile } from './programs.ts';

const CHANGES_INSTANCES = ['CreateFleet', 'RunInstances', 'TerminateInstances'];
const FORWARDED_HEADERS = ['authorization', 'content-type', 'x-amz-security-token', 'x-amz-target'];

const LiveInstance = z.object({
  id: z.string(),
  instanceType: z.string(),
  imageId: z.string(),
  arch: z.string(),
  zone: z.string(),
  subnetId: z.string(),
  privateIp: z.string(),
  privateDnsName: z.string(),
  userData: Base64Text,
  tags: StringMap,
});
export type LiveInstance = z.infer<typeof LiveInstance>;

const TaggedResources = z.array(z.object({ name: z.string(), tags: StringMap }));
export type TaggedResources = z.infer<typeof TaggedResources>;

/**
 * moto as the sandbox's EC2, IAM and STS. It takes its subnets, groups, images and role trust from the
 * stand-in cloud, and reports its instances back there, which boots and halts their machines.
 */
export class Moto {
  url = '';
  /** Runs before each AWS call, which waits for it. */
  beforeCall: (action: string, parameters: URLSearchParams, userAgent: string) => Promise<void> | undefined =
    () => undefined;
  /** Every signed action that was called, as a policy names it: `ec2:CreateFleet`. */
  readonly actions = new Set<string>();
  readonly #cloud: Cloud;
  readonly #program: Program;
  readonly #backend: string;
  readonly #added = new Map<string, Promise<unknown>>();
  #reported = Promise.resolve();
  readonly #server = createServer((request, response) => {
    this.#answer(request).then(
      ([status, body]) => response.writeHead(status).end(body),
      () => response.destroy(),
    );
  });

  private constructor(python: string, port: number, cloud: Cloud) {
    this.#cloud = cloud;
    this.#backend = `http://127.0.0.1:${port}`;
    this.#program = new Program(python, ['-I', rigFile('cloud.py'), String(port)], {
      name: 'moto',
      env: {
        HOME: scratchFolder('moto'),
        MOTO_ACCOUNT_ID: DEFAULT_ACCOUNT,
        MOTO_EC2_LOAD_DEFAULT_AMIS: 'false',
        AWS_EC2_METADATA_DISABLED: 'true',
      },
    });
  }

  static async start(python: string, cloud: Cloud): Promise<Moto> {
    const moto = new Moto(python, await freePort(), cloud);
    await moto.#program.waitUntil(() => moto.instances());
    moto.url = `http://${await listenOnLoopback(moto.#server)}`;
    return moto;
  }

  async close(): Promise<void> {
    closeServer(this.#server);
    await this.#program.kill();
  }

  logs(): string {
    return this.#program.logs();
  }

  /** moto's own record of the instances that are not terminated. */
  async instances(): Promise<LiveInstance[]> {
    const lists = await Promise.all(
      this.#regions().map((region) => this.#control('live_instances', { region })),
    );
    return z.array(LiveInstance).parse(lists.flat());
  }

  /** Ends an instance behind Karpenter's back, as a hardware failure would. */
  async terminate(id: string): Promise<void> {
    await this.#control('terminate', { region: DEFAULT_REGION, id });
    await this.#reportInstances();
  }

  async launchTemplates(): Promise<TaggedResources> {
    const lists = await Promise.all(
      this.#regions().map((region) => this.#control('launch_templates', { region })),
    );
    return TaggedResources.parse(lists.flat());
  }

  async instanceProfiles(): Promise<TaggedResources> {
    return TaggedResources.parse(await this.#control('instance_profiles', { region: DEFAULT_REGION }));
  }

  /** Creates a role that a node class can name in `spec.role`. */
  async addNodeRole(name: string): Promise<void> {
    await this.#control('add_role', { region: DEFAULT_REGION, name });
  }

  async #answer(request: IncomingMessage): Promise<[number, string]> {
    const body = await text(request);
    const parameters = new URLSearchParams(body);
    // Services that speak JSON name the action in a header.
    const action = parameters.get('Action') ?? String(request.headers['x-amz-target']).replace(/^.*\./, '');
    const { service } = credentialScope(request);
    if (service) this.actions.add(`${service}:${action}`);
    await this.beforeCall(action, parameters, request.headers['user-agent'] ?? '');
    const refusal = action === 'AssumeRoleWithWebIdentity' && (await this.#checkIdentity(parameters));
    if (refusal) return refusal;

    await this.#addMissing();
    const headers = FORWARDED_HEADERS.flatMap((name): [string, string][] => {
      const value = request.headers[name];
      return typeof value === 'string' ? [[name, value]] : [];
    });
    const answer = await fetch(this.#backend, { method: 'POST', headers, body });
    const result = await answer.text();
    if (CHANGES_INSTANCES.includes(action)) {
      // One at a time, or an older list could end a newer machine.
      const report = (): Promise<void> => this.#reportInstances();
      this.#reported = this.#reported.then(report, report);
      await this.#reported;
    }
    return [answer.status, result];
  }

  /** moto would take any token for any role. */
  async #checkIdentity(parameters: URLSearchParams): Promise<[number, string] | undefined> {
    try {
      await this.#cloud.iam.assumeRole(
        parameters.get('RoleArn') ?? '',
        parameters.get('WebIdentityToken') ?? '',
      );
      return undefined;
    } catch (error) {
      if (!(error instanceof AwsError)) throw error;
      const refusal = { ErrorResponse: { Error: { Code: error.code, Message: error.message } } };
      return [error.status, new XmlBuilder({}).build(refusal)];
    }
  }

  async #addMissing(): Promise<void> {
    const { subnets, securityGroups, images } = this.#cloud;
    const add = (control: string, region: string, item: { id: string }): void => {
      const key = `${region}/${item.id}`;
      if (!this.#added.has(key)) this.#added.set(key, this.#control(control, { region, ...item }));
    };
    for (const subnet of subnets) add('add_subnet', regionOf(subnet.zone), subnet);
    for (const region of this.#regions()) {
      for (const group of securityGroups) add('add_group', region, group);
      for (const image of [...images].map(([id, arch]) => ({ id, arch }))) add('add_image', region, image);
    }
    await Promise.all(this.#added.values());
  }

  async #reportInstances(): Promise<void> {
    const live = await this.instances();
    for (const instance of live) {
      if (!this.#cloud.instances.has(instance.id)) this.#cloud.launch(instance);
    }
    for (const known of this.#cloud.instances.keys()) {
      if (!live.some(({ id }) => id === known)) this.#cloud.terminate(known);
    }
  }

  #regions(): string[] {
    return [...new Set([DEFAULT_REGION, ...this.#cloud.subnets.map(({ zone }) => regionOf(zone))])];
  }

  async #control(name: string, input: object): Promise<unknown> {
    const answer = await fetch(`${this.#backend}/sandbox/${name}`, {
      method: 'POST',
      body: JSON.stringify(input),
    });
    if (!answer.ok) throw this.#program.failure(`failed in ${name}`);
    return answer.json();
  }
}
