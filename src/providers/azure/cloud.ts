import * as z from 'zod';
import type { Capacity, InstanceTypes } from '../../contracts/capacity.ts';
import type { Cloud, Machine, PreflightFailure } from '../../contracts/cloud.ts';
import type { CloudScope } from '../../contracts/provider.ts';
import { messageOf } from '../../util/errors.ts';
import { BaseCloud, forEachDespiteErrors } from '../base-cloud.ts';
import { InstanceTypeCatalog } from '../instance-types.ts';
import {
  checkResourceGroup,
  NetworkInterface,
  SecurityGroup,
  toInstanceTypes,
  toMachines,
  VirtualMachine,
} from './records.ts';
import type { Arm } from './sdk.ts';
import { providerIDPrefix, type Azure } from './settings.ts';

/** All clusters of a subscription share 300 lists of VMs a minute in a region. */
export const VM_LIST_RATE = { burst: 20, perSecond: 0.2 };
const VM_NAME = /^aks-[-.a-z0-9]{1,60}$/;
/** Matches the ids and times in Entra's refusals, which differ with each call. */
const TRACE = /\s{0,8}(Trace ID|Correlation ID|Timestamp):\s*[-\w]+( [\d:]+Z)?|\s{0,8}Current time: \S+/g;

/** Reads and deletes the VMs in one cluster's node resource group, using that cluster's identity. */
export class AzureCloud extends BaseCloud implements Cloud {
  readonly spacingMs = 2000;
  readonly #azure: Azure;
  readonly #infraID: string;
  readonly #catalog: InstanceTypeCatalog;
  #arm: Promise<Arm> | undefined;

  constructor(azure: Azure, infraID: string, scope: CloudScope, catalog = new InstanceTypeCatalog()) {
    super(scope, VM_LIST_RATE);
    this.#azure = azure;
    this.#infraID = infraID;
    this.#catalog = catalog;
  }

  /** Names repeat across resource groups, so one of another group is not ours to look up. */
  machineID(providerID: string): string | undefined {
    const prefix = providerIDPrefix(this.#azure).toLowerCase();
    const id = providerID.toLowerCase();
    const name = id.slice(prefix.length);
    return id.startsWith(prefix) && VM_NAME.test(name) ? name : undefined;
  }

  async probe(): Promise<void> {
    await this.#call('azure:ListMachines', (arm) =>
      Promise.all([this.#listVms(arm), arm.networkInterfaces()]),
    );
  }

  /** Makes at most two list calls, however many machines are joining. */
  describe(ids: string[]): Promise<Machine[]> {
    const wanted = new Set(ids);
    const list = async (arm: Arm): Promise<Machine[]> => {
      const vms = (await this.#listVms(arm)).filter(({ name }) => wanted.has(name.toLowerCase()));
      if (vms.length === 0) return [];
      return toMachines(vms, z.array(NetworkInterface).parse(await arm.networkInterfaces()), this.#infraID);
    };
    return this.announcing(() => this.#call('azure:ListMachines', list));
  }

  async listOwned(): Promise<Machine[]> {
    const vms = await this.#call('azure:ListVirtualMachines', (arm) => this.#listVms(arm));
    return toMachines(vms, [], this.#infraID).filter(({ owned }) => owned);
  }

  instanceTypes(names: string[], all: boolean): Promise<InstanceTypes> {
    const { location } = this.#azure;
    const list = async (): Promise<[string, Capacity][]> =>
      toInstanceTypes(await (await this.#loadArm()).skus(location));
    const wanted = { names, all, now: this.scope.clock.now() };
    return this.#catalog.get(location, wanted, () => this.makeIndependentCall('azure:ListSkus', list));
  }

  terminate(machines: Machine[]): Promise<void> {
    return forEachDespiteErrors(
      machines.filter(({ owned }) => owned),
      ({ id }) => this.#call('azure:DeleteVirtualMachine', (arm) => arm.deleteVirtualMachine(id)),
    );
  }

  preflight(): Promise<PreflightFailure | undefined> {
    return this.#call('azure:ListResourceGroup', async (arm) => {
      const [vms, groups] = await Promise.all([this.#listVms(arm), arm.securityGroups()]);
      const securityGroups = z.array(SecurityGroup).parse(groups);
      return checkResourceGroup({ name: this.#azure.nodeResourceGroup, vms, securityGroups }, this.#infraID);
    });
  }

  protected explain(action: string, error: unknown): string {
    return `${action} as client ${this.#azure.clientID} failed: ${messageOf(error).replace(TRACE, '')}`;
  }

  async #listVms(arm: Arm): Promise<VirtualMachine[]> {
    await this.listBudget.take(this.scope.signal);
    return z.array(VirtualMachine).parse(await arm.virtualMachines());
  }

  #call<T>(action: string, send: (arm: Arm) => Promise<T>): Promise<T> {
    return this.makeCall(action, async () => send(await this.#loadArm()));
  }

  #loadArm(): Promise<Arm> {
    return (this.#arm ??= import('./sdk.ts').then((sdk) => new sdk.Arm(this.#azure, this.scope)));
  }
}
