import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import * as z from 'zod';
import type { KubeClient } from '../../../kube/client/client.ts';
import { resource } from '../../../kube/objects/resources.ts';
import { Base64Text } from '../../../util/schemas.ts';
import { Command } from '../../servers/operator.ts';
import { freePort } from '../../servers/processes.ts';
import { POOL_LABEL, type NodeClaim } from '../karpenter/api.ts';
import { startCore, type Driver } from '../karpenter/core.ts';
import type { Report } from '../loop.ts';
import { Taints, type Taint } from '../pods.ts';
import type { Launch, Workload } from '../workloads.ts';
import { VM_SIZE, type Arm, type ResourceGroup } from './arm.ts';
import { askBootstrapServer, provisionValues } from './request.ts';

export const AksNodeClasses = resource('karpenter.azure.com/v1beta1', 'AKSNodeClass');

const ACCOUNT_FOLDER = '/var/run/secrets/kubernetes.io/serviceaccount';
const Given = z.string().min(1);

/** What upstream's validation demands in this mode, and what its SDK needs for workload identity. */
const Environment = z
  .object({
    PROVISION_MODE: z.literal('bootstrappingclient'),
    NODEBOOTSTRAPPING_SERVER_URL: z.string().regex(/^127\.0\.0\.1:\d+$/),
    AZURE_SUBSCRIPTION_ID: Given,
    LOCATION: Given,
    ARM_RESOURCE_GROUP: Given,
    AZURE_NODE_RESOURCE_GROUP: Given,
    CLUSTER_NAME: Given,
    CLUSTER_ENDPOINT: z.url(),
    SSH_PUBLIC_KEY: Given,
    KUBELET_BOOTSTRAP_TOKEN: Given,
    VNET_SUBNET_ID: z.string().regex(/^\/subscriptions\/.+\/virtualNetworks\/[^/]+\/subnets\/[^/]+$/i),
    NETWORK_PLUGIN: z.enum(['azure', 'none']).default('azure'),
    NETWORK_PLUGIN_MODE: z.enum(['overlay', '']).default('overlay'),
    NETWORK_DATAPLANE: z.enum(['azure', 'cilium', '']).default('cilium'),
    AZURE_TENANT_ID: Given,
    AZURE_CLIENT_ID: Given,
    AZURE_FEDERATED_TOKEN_FILE: Given,
  })
  .refine((env) => env.NETWORK_PLUGIN !== 'none' || !env.NETWORK_PLUGIN_MODE, 'plugin none has no mode');
type Environment = z.infer<typeof Environment>;

const NodeClass = z.object({ spec: z.object({ maxPods: z.number().default(250) }).prefault({}) });
const Reply = z.object({ customData: Base64Text.pipe(Given), cse: Given });

/** A stand-in for Azure's Karpenter, beside the real bootstrap server. `onOutput` gets that server's log. */
export async function startAzureKarpenter(
  launch: Launch,
  arm: Arm,
  report: Report,
  onOutput: (text: string) => void,
): Promise<Workload> {
  const env = Environment.parse(launch.env);
  if (!existsSync(`${launch.mounts[ACCOUNT_FOLDER] ?? '/nonexistent'}/token`)) {
    throw new Error('Karpenter panics without the file of a ServiceAccount token');
  }
  const [container] = launch.sidecars;
  if (!container) throw new Error('the pod has no bootstrap server');
  // Here, pods share one loopback.
  const address = `127.0.0.1:${await freePort()}`;
  const args = container.args.map((arg) => arg.replace(env.NODEBOOTSTRAPPING_SERVER_URL, address));
  const sidecar = new Command(args, { env: container.env, onOutput });
  try {
    await sidecar.waitUntil(() => sidecar.logs().includes('serving'));
    await signIn(arm, env);
    const core = await startCore(launch, driver(arm, env, address), report);
    return { stop: () => Promise.all([core.stop(), sidecar.stop()]), exited: sidecar.exited };
  } catch (error) {
    await sidecar.kill();
    throw error;
  }
}

async function signIn(arm: Arm, env: Environment): Promise<{ token: string; group: ResourceGroup }> {
  const assertion = await readFile(env.AZURE_FEDERATED_TOKEN_FILE, 'utf8');
  const token = await arm.signIn(env.AZURE_TENANT_ID, env.AZURE_CLIENT_ID, assertion);
  const group = arm.groupFor(token, env.AZURE_NODE_RESOURCE_GROUP);
  if (!group) throw new Error('the identity has no role on the node resource group');
  return { token, group };
}

function driver(arm: Arm, env: Environment, address: string): Driver {
  const path = [
    ...['subscriptions', env.AZURE_SUBSCRIPTION_ID, 'resourceGroups', env.ARM_RESOURCE_GROUP],
    ...['providers', 'Microsoft.ContainerService', 'managedclusters', env.CLUSTER_NAME, 'nodeBootstrapping'],
  ].join('/');
  const vmName = ({ metadata }: NodeClaim): string => `aks-${metadata.name}`;
  return {
    nodeClasses: AksNodeClasses,
    instanceType: VM_SIZE,

    async launch(claim, guest) {
      const { token, group } = await signIn(arm, env);
      const existing = group.vms.get(vmName(claim));
      if (existing) return existing.providerID;
      const headers = { authorization: `Bearer ${token}` };
      const values = await valuesFor(claim, guest);
      const { status, body } = await askBootstrapServer(`http://${address}/${path}`, values, { headers });
      if (status !== 200) throw new Error(`the bootstrap server answers ${status}: ${String(body)}`);
      const tags = {
        'karpenter.azure.com_cluster': env.CLUSTER_NAME,
        'karpenter.sh_nodepool': claim.metadata.labels[POOL_LABEL] ?? '',
      };
      return arm.launch(group, vmName(claim), tags, Reply.parse(body).customData).providerID;
    },

    async end(claim) {
      const { group } = await signIn(arm, env);
      const vm = group.vms.get(vmName(claim));
      if (vm) arm.delete(group, vm);
      return !vm;
    },
  };
}

async function valuesFor({ metadata, spec }: NodeClaim, guest: KubeClient): Promise<object> {
  const asText = ({ key, value, effect }: Taint): string => `${key}${value ? `=${value}` : ''}:${effect}`;
  const { gitVersion } = z.object({ gitVersion: z.string() }).parse(await guest.request('GET', '/version'));
  const nodeClass = await guest.get(AksNodeClasses, spec.nodeClassRef, NodeClass);
  return provisionValues({
    orchestratorVersion: gitVersion.replace(/^v/, ''),
    maxPods: nodeClass?.spec.maxPods,
    customNodeLabels: { ...metadata.labels, 'karpenter.sh/do-not-sync-taints': 'true' },
    nodeTaints: spec.taints.map(asText),
    nodeInitializationTaints: [
      ...Taints.parse(spec.startupTaints).map(asText),
      'karpenter.sh/unregistered:NoExecute',
    ],
  });
}
