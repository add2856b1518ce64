import * as z from 'zod';
import type { Cloud, Machine, Obstacle } from '../../contracts/cloud.ts';
import type { CloudScope } from '../../contracts/provider.ts';
import { messageOf } from '../../kube/errors.ts';
import { CloudCalls, forEachDespiteErrors } from '../cloud-calls.ts';
import { groupObstacle, NetworkInterface, SecurityGroup, toMachines, VirtualMachine } from './records.ts';
import type { Arm } from './sdk.ts';
import { providerIDPrefix, type Azure } from './settings.ts';

const VM_NAME = /^aks-[-.a-z0-9]{1,60}$/;
/** Entra ends a refusal with ids and a time that differ with each call. */
const TRACE = /\s*(Trace ID|Correlation ID|Timestamp):\s*[-\w]+( [\d:]+Z)?/g;

/** The VMs of one cluster's node resource group, seen through its own identity. */
export class AzureCloud implements Cloud {
  readonly spacingMs = 2000;
  readonly #azure: Azure;
  readonly #infraID: string;
  readonly #scope: CloudScope;
  readonly #calls: CloudCalls;
  #arm: Promise<Arm> | undefined;

  constructor(azure: Azure, infraID: string, scope: CloudScope) {
    this.#azure = azure;
    this.#infraID = infraID;
    this.#scope = scope;
    this.#calls = new CloudCalls(
      scope,
      (action, error) =>
        `${action} as client ${azure.clientID} failed: ${messageOf(error).replace(TRACE, '')}`,
    );
  }

  get failure(): Error | undefined {
    return this.#calls.failure;
  }

  /** Names repeat across resource groups, so one of another group is not ours to look up. */
  machineID(providerID: string): string | undefined {
    const prefix = providerIDPrefix(this.#azure).toLowerCase();
    const id = providerID.toLowerCase();
    const name = id.slice(prefix.length);
    return id.startsWith(prefix) && VM_NAME.test(name) ? name : undefined;
  }

  async probe(): Promise<void> {
    await this.#machines();
  }

  async describe(ids: string[]): Promise<Machine[]> {
    const wanted = new Set(ids);
    return (await this.#calls.announcing(() => this.#machines())).filter(({ id }) => wanted.has(id));
  }

  async listOwned(): Promise<Machine[]> {
    const vms = await this.#call('azure:ListVirtualMachines', listVms);
    return toMachines(vms, [], this.#infraID).filter(({ owned }) => owned);
  }

  terminate(machines: Machine[]): Promise<void> {
    return forEachDespiteErrors(
      machines.filter(({ owned }) => owned),
      ({ id }) => this.#call('azure:DeleteVirtualMachine', (arm) => arm.deleteVirtualMachine(id)),
    );
  }

  obstacle(): Promise<Obstacle | undefined> {
    return this.#call('azure:ListResourceGroup', async (arm) => {
      const [vms, groups] = await Promise.all([listVms(arm), arm.securityGroups()]);
      const securityGroups = z.array(SecurityGroup).parse(groups);
      return groupObstacle({ name: this.#azure.nodeResourceGroup, vms, securityGroups }, this.#infraID);
    });
  }

  /** Two lists, however many machines are joining. */
  #machines(): Promise<Machine[]> {
    return this.#call('azure:ListMachines', async (arm) => {
      const [vms, interfaces] = await Promise.all([listVms(arm), arm.networkInterfaces()]);
      return toMachines(vms, z.array(NetworkInterface).parse(interfaces), this.#infraID);
    });
  }

  #call<T>(action: string, send: (arm: Arm) => Promise<T>): Promise<T> {
    const token = (): string => {
      const current = this.#scope.token();
      if (!current) throw new Error('the guest has issued no federated token');
      return current;
    };
    const arm = (this.#arm ??= import('./sdk.ts').then(
      (sdk) => new sdk.Arm(this.#azure, token, this.#scope.signal),
    ));
    return this.#calls.make(action, async () => send(await arm));
  }
}

async function listVms(arm: Arm): Promise<VirtualMachine[]> {
  return z.array(VirtualMachine).parse(await arm.virtualMachines());
}
