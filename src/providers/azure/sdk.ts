// Every call that we make to Azure. Loaded on first use, since the SDK is large.
import { ComputeManagementClient } from '@azure/arm-compute';
import { NetworkManagementClient } from '@azure/arm-network';
import { ClientAssertionCredential } from '@azure/identity';
import * as z from 'zod';
import type { Azure } from './settings.ts';

const PUBLIC_ARM = 'https://management.azure.com';
const CALL_TIMEOUT_MS = 60_000;

const GroupNotFound = z.object({ code: z.literal('ResourceGroupNotFound') });

/** One resource group, reached with one cluster's federated token and no other credential. */
export class Arm {
  readonly #compute: ComputeManagementClient;
  readonly #network: NetworkManagementClient;
  readonly #group: string;
  readonly #signal: AbortSignal;

  constructor(azure: Azure, token: () => string, signal: AbortSignal) {
    const credential = new ClientAssertionCredential(
      azure.tenantID,
      azure.clientID,
      () => Promise.resolve(token()),
      {
        authorityHost: process.env.AZURE_AUTHORITY_HOST,
        // It would ask the public cloud about any other authority.
        disableInstanceDiscovery: true,
        retryOptions: { maxRetries: 1 },
      },
    );
    const endpoint = process.env.AZURE_RESOURCE_MANAGER_URL ?? PUBLIC_ARM;
    const options = { endpoint, retryOptions: { maxRetries: 1 } };
    this.#compute = new ComputeManagementClient(credential, azure.subscriptionID, options);
    this.#network = new NetworkManagementClient(credential, azure.subscriptionID, options);
    this.#group = azure.nodeResourceGroup;
    this.#signal = signal;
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

  /** Not AbortSignal.any: Node 20 keeps each signal made from a long-lived one. */
  async #call<T>(send: (options: { abortSignal: AbortSignal }) => Promise<T>): Promise<T> {
    this.#signal.throwIfAborted();
    const call = new AbortController();
    const abort = (): void => call.abort();
    const timer = setTimeout(abort, CALL_TIMEOUT_MS);
    this.#signal.addEventListener('abort', abort);
    try {
      return await send({ abortSignal: call.signal });
    } finally {
      clearTimeout(timer);
      this.#signal.removeEventListener('abort', abort);
    }
  }
}
