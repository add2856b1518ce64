// Every call that we make to Azure. Loaded on first use, since the SDK is large.
import { ComputeManagementClient, type ComputeManagementClientOptionalParams } from '@azure/arm-compute';
import { NetworkManagementClient } from '@azure/arm-network';
import { ClientAssertionCredential, type AccessToken } from '@azure/identity';
import * as z from 'zod';
import type { CloudScope } from '../../contracts/provider.ts';
import { retryAfterMs } from '../../util/backoff.ts';
import type { Clock } from '../../util/clock.ts';
import { withDeadline } from '../../util/deadline.ts';
import { redactErrors } from '../../util/redact.ts';
import type { Azure } from './settings.ts';

type AddedPolicy = NonNullable<ComputeManagementClientOptionalParams['additionalPolicies']>[number];

const PUBLIC_ARM = 'https://management.azure.com';
const SIGN_IN_TIMEOUT_MS = 30_000;
const CALL_TIMEOUT_MS = 60_000;
/** How long to wait after a 429 without a Retry-After header. */
const USUAL_WAIT_MS = 5000;
/** Counts federated and access tokens together. At most two of each are valid at a time. */
const REMEMBERED_TOKENS = 8;
const RETRIES = { maxRetries: 1 };

const GroupNotFound = z.object({ code: z.literal('ResourceGroupNotFound') });

/** One resource group, reached with one cluster's federated token and no other credential. */
export class Arm {
  readonly #endpoint = process.env.AZURE_RESOURCE_MANAGER_URL ?? PUBLIC_ARM;
  readonly #entra: ClientAssertionCredential;
  readonly #compute: ComputeManagementClient;
  readonly #network: NetworkManagementClient;
  readonly #group: string;
  readonly #scope: CloudScope;
  /** The federated token. It is fixed for a whole sign-in, during which the credential asks for it several times. */
  #assertion = '';
  #accessToken: AccessToken | null = null;
  #signingIn: Promise<void> | undefined;
  /** Errors can quote old tokens: the clients go on sending one, and the credential repeats an earlier refusal. */
  #recentTokens: string[] = [];

  constructor(azure: Azure, scope: CloudScope) {
    this.#entra = new ClientAssertionCredential(
      azure.tenantID,
      azure.clientID,
      () => Promise.resolve(this.#assertion),
      {
        authorityHost: process.env.AZURE_AUTHORITY_HOST,
        // Otherwise the SDK would ask Azure's public cloud about any other authority host.
        disableInstanceDiscovery: true,
        retryOptions: RETRIES,
      },
    );
    // The clients renew tokens in the background, where a failure is an unhandled rejection and ends the process.
    // So `#call` signs in, and they get a credential that cannot fail.
    const credential = { getToken: () => Promise.resolve(this.#accessToken) };
    const options = {
      endpoint: this.#endpoint,
      retryOptions: RETRIES,
      additionalPolicies: [refuseWhileThrottled(scope.clock)],
    };
    this.#compute = new ComputeManagementClient(credential, azure.subscriptionID, options);
    this.#network = new NetworkManagementClient(credential, azure.subscriptionID, options);
    this.#group = azure.nodeResourceGroup;
    this.#scope = scope;
  }

  virtualMachines(): Promise<unknown[]> {
    return this.#list((options) => this.#compute.virtualMachines.list(this.#group, options));
  }

  networkInterfaces(): Promise<unknown[]> {
    return this.#list((options) => this.#network.networkInterfaces.list(this.#group, options));
  }

  securityGroups(): Promise<unknown[]> {
    return this.#list((options) => this.#network.networkSecurityGroups.list(this.#group, options));
  }

  skus(location: string): Promise<unknown[]> {
    const filter = `location eq '${location}'`;
    return this.#list((options) => this.#compute.resourceSkus.list({ ...options, filter }));
  }

  /** Resolves once Azure has accepted it. */
  async deleteVirtualMachine(name: string): Promise<void> {
    await this.#call((options) =>
      this.#compute.virtualMachines.beginDelete(this.#group, name, { ...options, forceDeletion: true }),
    );
  }

  /** A resource group that no longer exists counts as empty. */
  #list(list: (options: { abortSignal: AbortSignal }) => AsyncIterable<unknown>): Promise<unknown[]> {
    return this.#call(async (options) => {
      const items: unknown[] = [];
      try {
        for await (const item of list(options)) items.push(item);
      } catch (error) {
        if (!GroupNotFound.safeParse(error).success) throw error;
      }
      return items;
    });
  }

  #call<T>(send: (options: { abortSignal: AbortSignal }) => Promise<T>): Promise<T> {
    this.#signingIn ??= this.#signIn().finally(() => (this.#signingIn = undefined));
    const call = this.#signingIn.then(() => this.#within(CALL_TIMEOUT_MS, send));
    return redactErrors(() => this.#recentTokens, call);
  }

  /** The credential answers from its cache until shortly before the access token expires. */
  async #signIn(): Promise<void> {
    const assertion = this.#scope.token();
    if (!assertion) throw new Error('no federated token has been issued');
    this.#assertion = assertion;
    this.#remember(assertion);
    this.#accessToken = await this.#within(SIGN_IN_TIMEOUT_MS, (options) =>
      this.#entra.getToken(`${this.#endpoint}/.default`, options),
    );
    this.#remember(this.#accessToken.token);
  }

  #within<T>(timeoutMs: number, send: (options: { abortSignal: AbortSignal }) => Promise<T>): Promise<T> {
    const { signal, clock } = this.#scope;
    return withDeadline(timeoutMs, signal, (abortSignal) => send({ abortSignal }), clock);
  }

  #remember(token: string): void {
    this.#recentTokens = [...new Set([token, ...this.#recentTokens])].slice(0, REMEMBERED_TOKENS);
  }
}

/** Fails calls until Retry-After has passed. The SDK would sleep inside a reconcile, and forget it by the next call. */
function refuseWhileThrottled(clock: Clock): AddedPolicy {
  // Azure throttles reads and deletes separately, so this is kept by HTTP method.
  const throttledUntil = new Map<string, number>();
  const sendRequest: AddedPolicy['policy']['sendRequest'] = async (request, next) => {
    if (clock.monotonic() >= (throttledUntil.get(request.method) ?? 0)) {
      const response = await next(request);
      if (response.status !== 429) return response;
      const waitMs = retryAfterMs(response.headers.get('retry-after'), clock.now()) ?? USUAL_WAIT_MS;
      throttledUntil.set(request.method, clock.monotonic() + waitMs);
    }
    throw new Error('Azure is throttling calls; they resume when it allows');
  };
  return { policy: { name: 'refuseWhileThrottled', sendRequest }, position: 'perRetry' };
}
