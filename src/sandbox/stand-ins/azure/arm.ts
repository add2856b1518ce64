// A stand-in for Entra's token endpoint and for the few calls of ARM that the operator makes.
import { randomBytes } from 'node:crypto';
import { EventEmitter } from 'node:events';
import { writeFileSync } from 'node:fs';
import type { IncomingMessage } from 'node:http';
import { createServer, type Server } from 'node:https';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { errors, jwtVerify } from 'jose';
import { closeServer, listenOnLoopback } from '../../servers/loopback.ts';
import { Authority } from '../../servers/pki.ts';
import { scratchFolder } from '../../servers/processes.ts';
import { TRUSTED_SUBJECT, type Issuer } from '../aws/iam.ts';

export const TENANT = '11111111-1111-4111-8111-111111111111';
export const SUBSCRIPTION = '22222222-2222-4222-8222-222222222222';
/** Small, so that every list of a few machines has pages. */
const PAGE_SIZE = 2;
const DELETION_MS = 300;
const GROUP_PATH =
  /^\/subscriptions\/([^/]+)\/resourceGroups\/([^/]+)\/providers\/([^/]+\/[^/]+)(?:\/([^/]+))?$/i;

export const VM_SIZE = 'Standard_D4s_v5';
const SKUS = [
  { resourceType: 'disks', name: 'Premium_LRS', capabilities: [{ name: 'MaxSizeGiB', value: '4' }] },
  {
    resourceType: 'virtualMachines',
    name: VM_SIZE,
    capabilities: [
      { name: 'vCPUs', value: '4' },
      { name: 'MemoryGB', value: '16' },
    ],
  },
];

export interface Vm {
  name: string;
  providerID: string;
  tags: Record<string, string>;
  address: string;
  state: 'Succeeded' | 'Failed' | 'Deleting';
  createdAt: Date;
  customData: string | undefined;
}

export interface ResourceGroup {
  name: string;
  /** The client ids that have roles on it. */
  clients: Set<string>;
  vms: Map<string, Vm>;
  securityGroups: { name: string; tags?: Record<string, string> }[];
}

interface Answer {
  status: number;
  body?: object;
  headers?: Record<string, string>;
}

export class Arm extends EventEmitter<{ launch: [Vm]; delete: [Vm] }> {
  /** Every access token issued, with its client id. */
  readonly tokens = new Map<string, string>();
  /** The federated credential of each client id. */
  readonly identities = new Map<string, Issuer>();
  /** Every call to ARM over HTTP, oldest first. The stand-in Karpenter makes none. */
  readonly calls: { method: string; path: string }[] = [];
  /** The scope of every request for a token. */
  readonly scopes: string[] = [];
  /** The lifetime of the tokens issued from now on. */
  tokenSeconds = 3600;
  /** Whether a failure or a refused sign-in repeats the token that it was sent, as a proxy may. */
  quotesRequests = false;
  /** Of a refused sign-in. The credential keeps a 429 or a 5xx, and gives it again without asking. */
  signInRefusalStatus = 401;
  #failure: { status: number; code: string; headers: Record<string, string> } | undefined;
  readonly #groups = new Map<string, ResourceGroup>();
  readonly #server: Server;
  readonly #caFile = join(scratchFolder('azure'), 'ca.crt');
  #url = '';
  #launches = 0;

  private constructor(server: Server) {
    super();
    this.#server = server;
    server.on('request', (request, response) => {
      void this.#answer(request).then(({ status, body, headers }) =>
        response
          .writeHead(status, { 'content-type': 'application/json', ...headers })
          .end(JSON.stringify(body)),
      );
    });
  }

  /** Over TLS, since the SDK sends no token without it. */
  static async start(): Promise<Arm> {
    const authority = await Authority.create('azure-stand-in');
    const arm = new Arm(createServer(await authority.issueServer()));
    writeFileSync(arm.#caFile, authority.cert);
    arm.#url = `https://${await listenOnLoopback(arm.#server)}`;
    return arm;
  }

  /** Points an operator here. */
  get env(): Record<string, string> {
    return {
      AZURE_AUTHORITY_HOST: this.#url,
      AZURE_RESOURCE_MANAGER_URL: this.#url,
      NODE_EXTRA_CA_CERTS: this.#caFile,
    };
  }

  addGroup(name: string): ResourceGroup {
    const securityGroups = [{ name: 'aks-agentpool-12345678-nsg' }];
    const group = { name, clients: new Set<string>(), vms: new Map<string, Vm>(), securityGroups };
    this.#groups.set(name.toLowerCase(), group);
    return group;
  }

  /** Resolves to an access token. */
  async signIn(tenant: string, clientID: string, assertion: string): Promise<string> {
    const issuer = tenant === TENANT ? this.identities.get(clientID) : undefined;
    if (!issuer) throw new Error(`AADSTS700016: the directory has no application ${clientID}.`);
    const expected = {
      issuer: issuer.url,
      subject: issuer.subject ?? TRUSTED_SUBJECT,
      audience: 'api://AzureADTokenExchange',
    };
    await jwtVerify(assertion, issuer.key, expected).catch((error: unknown) => {
      if (error instanceof errors.JWTExpired) {
        throw new Error(
          `AADSTS700024: the assertion has expired. Current time: ${new Date().toISOString()}, so renew it.`,
        );
      }
      throw new Error('AADSTS70021: no federated credential matches the assertion.');
    });
    const token = `arm-${randomBytes(24).toString('hex')}`;
    this.tokens.set(token, clientID);
    return token;
  }

  /** Undefined unless the token's identity has roles on the group. */
  groupFor(token: string, name: string): ResourceGroup | undefined {
    const group = this.#groups.get(name.toLowerCase());
    return group?.clients.has(this.tokens.get(token) ?? '') ? group : undefined;
  }

  launch(group: ResourceGroup, name: string, tags: Vm['tags'], customData?: string): Vm {
    this.#launches += 1;
    const vm: Vm = {
      name,
      providerID: `azure://${vmID(group.name.toLowerCase(), name)}`,
      tags,
      address: `10.224.${this.#launches >> 8}.${this.#launches & 255}`,
      state: 'Succeeded',
      createdAt: new Date(),
      customData,
    };
    group.vms.set(name, vm);
    this.emit('launch', vm);
    return vm;
  }

  /** Takes a moment, as in Azure. */
  delete(group: ResourceGroup, vm: Vm): void {
    if (vm.state === 'Deleting') return;
    vm.state = 'Deleting';
    this.emit('delete', vm);
    setTimeout(() => group.vms.delete(vm.name), DELETION_MS).unref();
  }

  /** ARM refuses every call until `recover`. */
  fail(status: number, code: string, headers: Record<string, string> = {}): void {
    this.#failure = { status, code, headers };
  }

  recover(): void {
    this.#failure = undefined;
  }

  close(): void {
    closeServer(this.#server);
  }

  async #answer(request: IncomingMessage): Promise<Answer> {
    const url = new URL(request.url ?? '', this.#url);
    const [, tenant = ''] = url.pathname.split('/');
    const form = new URLSearchParams(await text(request));
    if (url.pathname.endsWith('/.well-known/openid-configuration')) return this.#discovery(tenant);
    if (url.pathname.endsWith('/oauth2/v2.0/token')) return this.#issue(tenant, form);

    this.calls.push({ method: request.method ?? '', path: url.pathname });
    if (this.#failure) {
      const { status, code, headers } = this.#failure;
      return { ...refusal(status, code, this.#quote(request.headers.authorization)), headers };
    }
    const token = request.headers.authorization?.replace('Bearer ', '') ?? '';
    if (!this.tokens.has(token)) return refusal(401, 'InvalidAuthenticationToken');
    if (!url.searchParams.has('api-version')) return refusal(400, 'MissingApiVersionParameter');
    if (url.pathname === '/operation') return { status: 200, body: { status: 'InProgress' } };
    if (url.pathname === `/subscriptions/${SUBSCRIPTION}/providers/Microsoft.Compute/skus`)
      return page(SKUS, url);
    const [, subscription, groupName = '', type, name] = GROUP_PATH.exec(url.pathname) ?? [];
    const group = subscription === SUBSCRIPTION ? this.groupFor(token, groupName) : undefined;
    if (!group) return refusal(403, 'AuthorizationFailed');

    if (request.method === 'DELETE' && type === 'Microsoft.Compute/virtualMachines') {
      const vm = group.vms.get(name ?? '');
      if (!vm) return { status: 204 };
      this.delete(group, vm);
      return { status: 202, headers: { 'azure-asyncoperation': `${this.#url}/operation${url.search}` } };
    }
    const items = request.method === 'GET' && name === undefined ? resourcesOf(group)[type ?? ''] : undefined;
    return items ? page(items, url) : refusal(404, 'InvalidResourceType');
  }

  #discovery(tenant: string): Answer {
    const base = `${this.#url}/${tenant}`;
    const body = {
      issuer: `${base}/v2.0`,
      token_endpoint: `${base}/oauth2/v2.0/token`,
      authorization_endpoint: `${base}/oauth2/v2.0/authorize`,
      jwks_uri: `${base}/discovery/v2.0/keys`,
    };
    return { status: 200, body };
  }

  async #issue(tenant: string, form: URLSearchParams): Promise<Answer> {
    const scope = form.get('scope') ?? '';
    this.scopes.push(scope);
    try {
      if (!scope.split(' ').includes(`${this.#url}/.default`)) throw new Error('AADSTS70011: invalid scope.');
      const token = await this.signIn(
        tenant,
        form.get('client_id') ?? '',
        form.get('client_assertion') ?? '',
      );
      return {
        status: 200,
        body: { token_type: 'Bearer', expires_in: this.tokenSeconds, access_token: token },
      };
    } catch (error) {
      const [trace, time] = [crypto.randomUUID(), new Date().toISOString().replace(/T(.{8}).*/, ' $1Z')];
      const cause = String(error) + this.#quote(form.get('client_assertion'));
      const description = `${cause} Trace ID: ${trace} Correlation ID: ${trace} Timestamp: ${time}`;
      const ids = { trace_id: trace, correlation_id: trace, timestamp: time };
      return {
        status: this.signInRefusalStatus,
        body: { error: 'invalid_client', error_description: description, ...ids },
      };
    }
  }

  #quote(credential: string | null | undefined): string {
    return this.quotesRequests && credential ? ` You sent ${credential}` : '';
  }
}

function vmID(group: string, name: string): string {
  return `/subscriptions/${SUBSCRIPTION}/resourceGroups/${group}/providers/Microsoft.Compute/virtualMachines/${name}`;
}

/** ARM spells a group's name one way in a VM's id and another in a reference to it. */
function resourcesOf({ name: group, vms, securityGroups }: ResourceGroup): Record<string, object[]> {
  return {
    'Microsoft.Compute/virtualMachines': [...vms.values()].map(({ name, tags, state, createdAt }) => ({
      id: vmID(group.toUpperCase(), name),
      name,
      tags,
      properties: { provisioningState: state, timeCreated: createdAt, hardwareProfile: { vmSize: VM_SIZE } },
    })),
    'Microsoft.Network/networkInterfaces': [...vms.values()].map(({ name, address }) => ({
      name,
      properties: {
        virtualMachine: { id: vmID(group, name) },
        ipConfigurations: [{ name, properties: { privateIPAddress: address } }],
      },
    })),
    'Microsoft.Network/networkSecurityGroups': securityGroups,
  };
}

/** A list starts with a page that holds nothing but a link, as ARM's may. */
function page(items: object[], url: URL): Answer {
  const skip = url.searchParams.get('skip');
  const start = Number(skip);
  const end = skip === null ? 0 : start + PAGE_SIZE;
  url.searchParams.set('skip', String(end));
  return {
    status: 200,
    body: { value: items.slice(start, end), ...(end < items.length && { nextLink: url }) },
  };
}

function refusal(status: number, code: string, quote = ''): Answer {
  return { status, body: { error: { code, message: `The stand-in answers ${code}.${quote}` } } };
}
