import { randomUUID } from 'node:crypto';
import type { Sandbox } from '../../sandbox.ts';
import type { Cluster } from '../../servers/cluster.ts';
import { Arm, SUBSCRIPTION, TENANT, type ResourceGroup } from './arm.ts';
import { startAzureKarpenter } from './karpenter.ts';

export interface AzureAccount {
  group: ResourceGroup;
  /** The `azure` settings that fit it. */
  settings: Record<string, string>;
}

/** Azure and its Karpenter, as stand-ins in a sandbox. */
export class Azure {
  readonly arm: Arm;
  /** All that the bootstrap servers have logged. */
  serverLog = '';

  private constructor(arm: Arm) {
    this.arm = arm;
  }

  static async plugInto({ workloads, machines, problems }: Sandbox): Promise<Azure> {
    const arm = await Arm.start();
    const azure = new Azure(arm);
    const report = (message: string): unknown => problems.add(`azure: ${message}`);
    const others = workloads.launcher;
    workloads.launcher = (launch) =>
      'PROVISION_MODE' in launch.env
        ? startAzureKarpenter(launch, arm, report, (text) => (azure.serverLog += text))
        : others(launch);

    arm.on('launch', ({ name, providerID, address, customData }) => {
      if (!customData) return;
      const addresses = [
        { type: 'InternalIP', address },
        { type: 'Hostname', address: name },
      ];
      machines.boot(name, {
        nodeName: name,
        providerID,
        userData: customData,
        cpus: 4,
        addresses,
        labels: {},
      });
    });
    arm.on('delete', ({ name }) => machines.halt(name));
    return azure;
  }

  /** For `startOperator`. The image is only a name: the sandbox runs the built binary in its place. */
  get operatorEnv(): Record<string, string> {
    return { ...this.arm.env, AUTOPROVISION_IMAGE: 'images.example/autoprovision:sandbox' };
  }

  /** A resource group, and an identity that trusts the guest's Karpenter and has roles on that group. */
  addAccount({ infraID, guest }: { infraID: string; guest: Cluster }): AzureAccount {
    const clientID = randomUUID();
    const group = this.arm.addGroup(`${infraID}-Nodes`);
    group.clients.add(clientID);
    this.arm.identities.set(clientID, guest.issuer);
    const network = `/subscriptions/${SUBSCRIPTION}/resourceGroups/network/providers/Microsoft.Network`;
    const settings = {
      tenantID: TENANT,
      subscriptionID: SUBSCRIPTION,
      clientID,
      location: 'westeurope',
      nodeResourceGroup: '${infraID}-Nodes',
      subnetID: `${network}/virtualNetworks/\${name}/subnets/nodes`,
      sshPublicKey: 'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA',
    };
    return { group, settings };
  }

  close(): void {
    this.arm.close();
  }
}
