// Every call that we make to Azure. Loaded on first use, since the SDK is large.
import { ComputeManagementClient, type ComputeManagementClientOptionalParams } from '@azure/arm-compute';
import { NetworkManagementClient } from '@azure/arm-network';
import { ClientAssertionCredential, type AccessToken } from '@azure/identity';
import * as z from 'zod';
import { withDeadline } from '../deadline.ts';
import { hiding } from '../hiding.ts';
import { retryAfterMs } from '../web.ts';
import type { Azure } from './settings.ts';

type AddedPolicy = NonNullable<ComputeManagementClientOptionalParams['additionalPolicies']>[number];

const PUBLIC_ARM = 'https://management.azure.com';
const SIGN_IN_TIMEOUT_MS = 30_000;
const CALL_TIMEOUT_MS = 60_000;
/** After a 429 that names no time. */
const USUAL_HOLD_MS = 5000;
const RETRIES = { maxRetries: 1 };

const GroupNotFound = z.object({ code: z.literal('ResourceGroupNotFound') });

/** The clients keep tokens of their own, so only the request knows which one was sent. */
const HIDE_TOKEN: AddedPolicy = {
  position: 'perCall',
  policy: {
    name: 'hideToken',
    sendRequest: (request, next) =>
      hiding(() => [request.headers.get('authorization')?.replace('Bearer ', '')], next(request)),
  },
};

/** One resource group, reached with one cluster's federated token and no other credential. */
export class Arm {
  readonly #endpoint = process.env.AZURE_RESOURCE_MANAGER_URL ?? PUBLIC_ARM;
  readonly #entra: ClientAssertionCredential;
  readonly #compute: ComputeManagementClient;
  readonly #network: NetworkManagementClient;
  readonly #group: string;
  readonly #signal: AbortSignal;
  readonly #token: () => string;
  /** One for a whole sign-in, in which the credential asks for it several times. */
  #assertion = '';
  #accessToken: AccessToken | null = null;
  #signingIn: Promise<AccessToken> | undefined;

  constructor(azure: Azure, token: () => string, signal: AbortSignal) {
    this.#entra = new ClientAssertionCredential(
      azure.tenantID,
      azure.clientID,
      () => Promise.resolve(this.#assertion),
      {
        authorityHost: process.env.AZURE_AUTHORITY_HOST,
        // It would ask the public cloud about any other authority.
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
      additionalPolicies: [HIDE_TOKEN, holdWhileThrottled()],
    };
    this.#compute = new ComputeManagementClient(credential, azure.subscriptionID, options);
    this.#network = new NetworkManagementClient(credential, azure.subscriptionID, options);
    this.#group = azure.nodeResourceGroup;
    this.#signal = signal;
    this.#token = token;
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

  /** Resolves once Azure has accepted it. */
  async deleteVirtualMachine(name: string): Promise<void> {
    await this.#call((options) =>
      this.#compute.virtualMachines.beginDelete(this.#group, name, { ...options, forceDeletion: true }),
    );
  }

  /** A group that is gone holds nothing. */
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

  async #call<T>(send: (options: { abortSignal: AbortSignal }) => Promise<T>): Promise<T> {
    this.#signingIn ??= this.#signIn().finally(() => (this.#signingIn = undefined));
    this.#accessToken = await this.#signingIn;
    return withDeadline(CALL_TIMEOUT_MS, this.#signal, (abortSignal) => send({ abortSignal }));
  }

  /** From the credential's cache, until shortly before the token expires. */
  #signIn(): Promise<AccessToken> {
    this.#assertion = this.#token();
    return withDeadline(SIGN_IN_TIMEOUT_MS, this.#signal, (abortSignal) =>
      hiding(() => [this.#assertion], this.#entra.getToken(`${this.#endpoint}/.default`, { abortSignal })),
    );
  }
}

/** The SDK would sleep through Retry-After inside a pass, and forget it by the next call. */
function holdWhileThrottled(): AddedPolicy {
  // ARM counts reads and deletes apart.
  const heldUntil = new Map<string, number>();
  const sendRequest: AddedPolicy['policy']['sendRequest'] = async (request, next) => {
    if (Date.now() >= (heldUntil.get(request.method) ?? 0)) {
      const response = await next(request);
      if (response.status !== 429) return response;
      const holdMs = retryAfterMs(response.headers.get('retry-after')) ?? USUAL_HOLD_MS;
      heldUntil.set(request.method, Date.now() + holdMs);
    }
    throw new Error('Azure is throttling calls; they resume when it allows');
  };
  return { policy: { name: 'holdWhileThrottled', sendRequest }, position: 'perRetry' };
}
