// A cluster's whole life, from its creation through nodes that join to its deletion, on each platform and provider.
import { Autoprovisioner, Autoprovisioners } from '../../../src/api/autoprovisioner.ts';
import { Policies } from '../../../src/api/policy.ts';
import { Csr, isPendingKubeletCsr } from '../../../src/approval/csr.ts';
import { listClaims, NodeClaims } from '../../../src/karpenter/claims.ts';
import { Identified, isTrue } from '../../../src/kube/objects/metadata.ts';
import {
  Csrs,
  manifest,
  Namespaces,
  Nodes,
  pathOf,
  type Ref,
  type Resource,
} from '../../../src/kube/objects/resources.ts';
import type { Sandbox } from '../../../src/sandbox/sandbox.ts';
import type { Cluster } from '../../../src/sandbox/servers/cluster.ts';
import { waitFor } from '../../../src/sandbox/servers/wait.ts';
import { Azure } from '../../../src/sandbox/stand-ins/azure/azure.ts';
import { AksNodeClasses } from '../../../src/sandbox/stand-ins/azure/karpenter.ts';
import { Clusters } from '../../../src/sandbox/stand-ins/cluster-api/api.ts';
import {
  ClusterApi,
  TEMPLATE,
  type ClusterApiTenant,
} from '../../../src/sandbox/stand-ins/cluster-api/cluster-api.ts';
import { nodePool, pod } from '../../../src/sandbox/stand-ins/demand.ts';
import type { Tenant } from '../../../src/sandbox/stand-ins/hypershift/tenant.ts';
import { NodeClasses } from '../../../src/sandbox/stand-ins/karpenter/api.ts';
import { plugUnboundedInto, UNBOUNDED_IMAGE } from '../../../src/sandbox/stand-ins/unbounded/karpenter.ts';
import { MachineClasses, MachineOps } from '../../../src/sandbox/stand-ins/unbounded/machine-ops.ts';
import { idleLauncher } from '../../../src/sandbox/stand-ins/workloads.ts';
import { LightGuests } from '../light/guests.ts';
import { addClaim, launch, reportOnClaim, submit } from '../machines.ts';
import { csrOf, nodeOf, type CsrKind } from '../objects.ts';
import { GATE_ON } from '../rig.ts';

const LIGHT = 'light';
const HYPERSHIFT = 'hypershift';
const NODES = 2;
const PATIENCE = { timeoutMs: 180_000, intervalMs: 250 };

export class Lives {
  readonly azure: Azure;
  readonly #sandbox: Sandbox;
  readonly #clusterApi: ClusterApi;
  readonly #light: LightGuests;

  private constructor(sandbox: Sandbox, clusterApi: ClusterApi, azure: Azure, light: LightGuests) {
    this.#sandbox = sandbox;
    this.#clusterApi = clusterApi;
    this.azure = azure;
    this.#light = light;
  }

  static async prepare(sandbox: Sandbox): Promise<Lives> {
    const { workloads } = sandbox;
    const others = workloads.launcher;
    workloads.launcher = (pod) => (pod.namespace.startsWith(LIGHT) ? idleLauncher(pod) : others(pod));
    plugUnboundedInto(sandbox);
    const clusterApi = await ClusterApi.plugInto(sandbox);
    const lives = new Lives(sandbox, clusterApi, await Azure.plugInto(sandbox), await LightGuests.start());
    await sandbox.install();
    for (const namespace of [LIGHT, HYPERSHIFT]) await lives.#setPolicy(namespace, GATE_ON);
    return lives;
  }

  async addLight(name: string): Promise<Tenant> {
    const guest = await this.#light.add(name);
    const tenant = await this.#sandbox.addHostedCluster({ name, namespace: LIGHT, guest });
    await this.#untilReady(tenant.ref);
    return tenant;
  }

  /** On a light guest: a machine gets both certificates. Resolves to the function that takes it away. */
  async joinMachine(tenant: Tenant): Promise<() => Promise<void>> {
    const guest = tenant.guest.client;
    const instance = launch(this.#sandbox.cloud, tenant);
    const obtain = async (kind: CsrKind): Promise<void> => {
      const request = await csrOf(instance, kind);
      await submit(guest, request);
      const isApproved = async (): Promise<boolean> => {
        const csr = await guest.get(Csrs, request.body.metadata, Csr);
        return csr !== undefined && !isPendingKubeletCsr(csr);
      };
      await waitFor(`a ${kind} certificate in ${tenant.key}`, isApproved, PATIENCE);
    };
    await addClaim(guest, instance, false);
    await obtain('client');
    await guest.create(nodeOf(instance));
    await reportOnClaim(guest, instance, true);
    await obtain('serving');
    return async () => {
      this.#sandbox.cloud.terminate(instance.id);
      await guest.delete(NodeClaims, { name: instance.id });
      await guest.delete(Nodes, { name: instance.privateDnsName });
    };
  }

  /** The cluster stays, while machines come and go, and one that has no claim is refused. */
  async churnMachines(tenant: Tenant, count: number): Promise<void> {
    const stranger = launch(this.#sandbox.cloud, tenant);
    await submit(tenant.guest.client, await csrOf(stranger, 'client'));
    const removals = await Promise.all(Array.from({ length: count }, () => this.joinMachine(tenant)));
    for (const remove of removals) await remove();
    this.#sandbox.cloud.terminate(stranger.id);
    await tenant.guest.client.request('DELETE', pathOf(Csrs));
  }

  async lightLife(name: string): Promise<void> {
    const tenant = await this.addLight(name);
    const removals = await Promise.all(Array.from({ length: NODES }, () => this.joinMachine(tenant)));
    await tenant.delete();
    // Karpenter would end the machines once the operator has deleted their claims.
    const hasNoClaim = async (): Promise<boolean> => (await listClaims(tenant.guest.client)).length === 0;
    await waitFor(`the claims of ${name} to be deleted`, hasNoClaim, PATIENCE);
    for (const remove of removals) await remove();
    await this.#untilGone(tenant);
    await tenant.guest.close();
  }

  async hyperShiftLife(name: string): Promise<void> {
    const tenant = await this.#sandbox.addHostedCluster({ name, namespace: HYPERSHIFT });
    await this.#addNodes(tenant, NodeClasses);
    await tenant.delete();
    await this.#untilGone(tenant);
  }

  async clusterApiLife(name: string, provider: 'aws' | 'azure' | 'unbounded'): Promise<void> {
    const guest = await ClusterApi.startGuest(this.#sandbox, name);
    const report = (message: string): unknown => this.#sandbox.problems.add(`machine-ops: ${message}`);
    const machineOps = provider === 'unbounded' ? await MachineOps.start(guest, report) : undefined;
    const tenant = await this.#clusterApi.add(guest, { namespace: provider });
    const { settings, nodeClasses } = this.#setUp(tenant, provider);
    await this.#setPolicy(provider, { featureGates: GATE_ON.featureGates, provider, ...settings });
    await this.#addNodes(tenant, nodeClasses);
    await this.#sandbox.management.client.delete(Clusters, tenant.ref);
    await this.#untilGone(tenant);
    machineOps?.stop();
  }

  #setUp(tenant: ClusterApiTenant, provider: string): { settings: object; nodeClasses: Resource } {
    const clusterAPI = { template: TEMPLATE };
    if (provider === 'aws') return { settings: { clusterAPI, aws: tenant.aws }, nodeClasses: NodeClasses };
    if (provider === 'unbounded') {
      return { settings: { karpenter: { image: UNBOUNDED_IMAGE } }, nodeClasses: MachineClasses };
    }
    return {
      settings: { clusterAPI, azure: this.azure.addAccount(tenant).settings },
      nodeClasses: AksNodeClasses,
    };
  }

  async #setPolicy(namespace: string, spec: object): Promise<void> {
    const policy = manifest(Policies, { name: namespace }, { spec: { namespaces: [namespace], ...spec } });
    await this.#sandbox.management.client.apply(policy);
  }

  async #addNodes({ ref, guest }: { ref: Ref; guest: Cluster }, nodeClasses: Resource): Promise<void> {
    await this.#untilReady(ref);
    const pods = Array.from({ length: NODES }, (_, index) => pod(`load-${index}`));
    await guest.apply([nodePool({ nodeClasses }), ...pods]);
    await waitFor(
      `the nodes of ${ref.name}`,
      async () => (await this.#status(ref))?.nodes === NODES,
      PATIENCE,
    );
  }

  async #untilReady(ref: Ref): Promise<void> {
    const isReady = async (): Promise<boolean> => {
      const conditions = (await this.#status(ref))?.conditions ?? [];
      if (isTrue(conditions, 'Ready')) return true;
      throw new Error(JSON.stringify(conditions.filter(({ status }) => status !== 'True')));
    };
    await waitFor(`${ref.name} to be ready`, isReady, PATIENCE);
  }

  async #untilGone({
    ref,
    controlPlaneNamespace,
  }: {
    ref: Ref;
    controlPlaneNamespace: string;
  }): Promise<void> {
    const isGone = async (): Promise<boolean> => {
      const home = await this.#sandbox.management.client.get(
        Namespaces,
        { name: controlPlaneNamespace },
        Identified,
      );
      return !home && !(await this.#status(ref));
    };
    await waitFor(`${ref.name} to be gone`, isGone, PATIENCE);
  }

  async #status(ref: Ref): Promise<Autoprovisioner['status']> {
    return (await this.#sandbox.management.client.get(Autoprovisioners, ref, Autoprovisioner))?.status;
  }
}
