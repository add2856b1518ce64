// `sandbox --provider`: the main job on one Cluster API cluster, with a provider other than aws.
import { Policies } from '../../api/policy.ts';
import { manifest, type Resource } from '../../kube/objects/resources.ts';
import { Sandbox } from '../sandbox.ts';
import { waitFor } from '../servers/wait.ts';
import { Azure } from '../stand-ins/azure/azure.ts';
import { AksNodeClasses } from '../stand-ins/azure/karpenter.ts';
import { ClusterApi, TEMPLATE, type ClusterApiTenant } from '../stand-ins/cluster-api/cluster-api.ts';
import { plugUnboundedInto, UNBOUNDED_IMAGE } from '../stand-ins/unbounded/karpenter.ts';
import { MachineClasses, MachineOps } from '../stand-ins/unbounded/machine-ops.ts';
import { followCertificates, joinNode, kubectlFor, reachPhase, say, startOperator, tell } from './steps.ts';

/** A provider's stand-ins, once they are in place. */
interface Stage {
  operatorEnv?: Record<string, string>;
  /** Of the policy. */
  settings: object;
  nodeClasses: Resource;
  followLaunch: () => Promise<void>;
}

const TOURS = {
  azure: {
    real: 'the operator, its bootstrap server, the Azure SDK',
    standIns: 'Entra, ARM, Karpenter',
    setUp: setUpAzure,
  },
  unbounded: {
    real: 'the operator',
    standIns: "Unbounded's CRDs, machine-ops, Karpenter",
    setUp: setUpUnbounded,
  },
};

interface ProviderTourOptions {
  provider: keyof typeof TOURS;
  once: boolean;
}

export async function providerTour({ provider, once }: ProviderTourOptions): Promise<void> {
  const { real, standIns, setUp } = TOURS[provider];
  console.log(`Real:      ${real}, etcd, kube-apiserver and kube-controller-manager, all on 127.0.0.1.`);
  console.log(`Stand-ins: Cluster API, ${standIns}, the scheduler and the machines.\n`);
  say('Starting the management cluster, a hosted cluster and the operator');
  const sandbox = await Sandbox.start();
  const [capi, guest] = await Promise.all([
    ClusterApi.plugInto(sandbox),
    ClusterApi.startGuest(sandbox, 'demo'),
  ]);
  const tenant = await capi.add(guest);
  const stage = await setUp(sandbox, tenant);
  await tell(sandbox, await startOperator(sandbox, stage.operatorEnv), once, async () => {
    say(
      `Applying policy "${provider}", which turns the Autoprovision gate on with that provider and gives it a NodePool`,
    );
    const spec = {
      featureGates: { Autoprovision: true },
      provider,
      nodePools: [{ name: 'general' }],
      ...stage.settings,
    };
    await sandbox.management.apply([manifest(Policies, { name: provider }, { spec })]);
    await reachPhase(sandbox.management, tenant, 'Active');
    await joinNode(tenant, stage.followLaunch);
    return `
Look around, from another terminal:
  ${kubectlFor(sandbox.management)} get autoprovisionpolicies,autoprovisioners,deployments -A
  ${kubectlFor(guest)} get nodes,nodeclaims,${stage.nodeClasses.plural},csr,pods
`;
  });
}

async function setUpAzure(sandbox: Sandbox, tenant: ClusterApiTenant): Promise<Stage> {
  const azure = await Azure.plugInto(sandbox);
  const { group, settings } = azure.addAccount(tenant);
  return {
    operatorEnv: azure.operatorEnv,
    settings: { azure: settings, clusterAPI: { template: TEMPLATE } },
    nodeClasses: AksNodeClasses,
    async followLaunch() {
      const { name, customData = '' } = await waitFor('a VM', () => [...group.vms.values()][0]);
      say(`Stand-in Karpenter launched ${name} with ${customData.length} bytes from the bootstrap server`);
      await followCertificates(sandbox, name, tenant.guest);
    },
  };
}

async function setUpUnbounded(sandbox: Sandbox, { guest }: ClusterApiTenant): Promise<Stage> {
  plugUnboundedInto(sandbox);
  const { hosts } = await MachineOps.start(guest, (message) =>
    sandbox.problems.add(`machine-ops: ${message}`),
  );
  return {
    settings: { karpenter: { image: UNBOUNDED_IMAGE } },
    nodeClasses: MachineClasses,
    async followLaunch() {
      const [allocation, host] = await waitFor('a host', () => [...hosts][0]);
      say(`Stand-in Karpenter created MachineAllocation ${allocation}, and machine-ops gave it ${host}`);
    },
  };
}
