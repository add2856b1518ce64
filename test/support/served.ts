import { readFileSync } from 'node:fs';
import { expect } from 'vitest';
import {
  Autoprovisioner,
  Autoprovisioners,
  type AutoprovisionerStatus,
} from '../../src/api/autoprovisioner.ts';
import { KARPENTER } from '../../src/api/names.ts';
import { Policies } from '../../src/api/policy.ts';
import { DeploymentObject } from '../../src/cluster/runtime/workloads.ts';
import type { Claim } from '../../src/contracts/claim.ts';
import { listClaims } from '../../src/karpenter/claims.ts';
import type { KubeClient } from '../../src/kube/client/client.ts';
import { ignoring } from '../../src/kube/client/errors.ts';
import { findCondition, WholeObject } from '../../src/kube/objects/metadata.ts';
import {
  Deployments,
  manifest,
  type Manifest,
  type Ref,
  type Resource,
} from '../../src/kube/objects/resources.ts';
import { ControlPlanes, NodePools } from '../../src/platforms/hypershift/objects.ts';
import { NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import { ROLE_ARN_TEMPLATE, type HostedClusterOptions, type Sandbox } from '../../src/sandbox/sandbox.ts';
import { parseManifests } from '../../src/sandbox/servers/cluster.ts';
import { nodePool, pod } from '../../src/sandbox/stand-ins/demand.ts';
import type { Tenant } from '../../src/sandbox/stand-ins/hypershift/tenant.ts';
import { packagePath } from '../../src/util/package-files.ts';

/** A policy's spec that switches the gate on, with the role that sandbox clusters come with. */
export const ON = { featureGates: { Autoprovision: true }, aws: { roleARN: ROLE_ARN_TEMPLATE } };

export function read(client: KubeClient, resource: Resource, ref: Ref): Promise<WholeObject | undefined> {
  return client.get(resource, ref, WholeObject);
}

/** Creates a policy, or replaces its spec. */
export async function setPolicy(sandbox: Sandbox, name: string, spec: object): Promise<void> {
  await sandbox.management.client.apply(manifest(Policies, { name }, { spec }));
}

export function deletePolicy(sandbox: Sandbox, name: string): Promise<void> {
  return sandbox.management.client.delete(Policies, { name });
}

/** The objects in a manual page's YAML blocks, in order. */
export function examplesIn(page: string): Manifest[] {
  const blocks = readFileSync(packagePath(`docs/${page}`), 'utf8').matchAll(/^```yaml\n(.*?)^```/gms);
  return [...blocks].flatMap(([, text = '']) => parseManifests(text));
}

/** The operator's writes so far, as `verb resource name`, leaving out its Leases. */
export async function operatorWrites(sandbox: Sandbox, ...tenants: Tenant[]): Promise<string[]> {
  const clusters = [sandbox.management, ...tenants.map(({ guest }) => guest)];
  const writes = await Promise.all(clusters.map((cluster) => cluster.writes({ userAgent: 'autoprovision' })));
  return writes
    .flat()
    .filter(({ resource }) => resource !== 'leases')
    .map(({ verb, resource, name = '' }) => `${verb} ${resource} ${name}`)
    .sort();
}

/** A hosted cluster, as its admin and its tenant see what the operator does to it. */
export class Served {
  readonly tenant: Tenant;
  readonly #sandbox: Sandbox;
  readonly #management: KubeClient;
  #pods = 0;

  constructor(sandbox: Sandbox, tenant: Tenant) {
    this.tenant = tenant;
    this.#sandbox = sandbox;
    this.#management = sandbox.management.client;
  }

  static async add(sandbox: Sandbox, options: HostedClusterOptions): Promise<Served> {
    return new Served(sandbox, await sandbox.addHostedCluster(options));
  }

  get guest(): KubeClient {
    return this.tenant.guest.client;
  }

  get karpenterRef(): Ref {
    return { namespace: this.tenant.controlPlaneNamespace, name: KARPENTER };
  }

  async status(): Promise<AutoprovisionerStatus | undefined> {
    return (await this.#management.get(Autoprovisioners, this.tenant.ref, Autoprovisioner))?.status;
  }

  /** Resolves to the condition's message, once it has this reason. */
  async shows(type: string, reason: string): Promise<string> {
    const current = async (): Promise<unknown> =>
      findCondition((await this.status())?.conditions ?? [], type);
    let condition: unknown;
    await expect
      .poll(async () => (condition = await current()), { message: `${type} of ${this.tenant.key}` })
      .toEqual(expect.objectContaining({ reason, message: expect.any(String) as unknown }));
    return (condition as { message: string }).message;
  }

  async ready(): Promise<void> {
    await this.shows('Ready', 'AsExpected');
  }

  async inPhase(phase: string, reason: string): Promise<string> {
    const message = await this.shows('Ready', reason);
    await expect.poll(async () => (await this.status())?.phase).toBe(phase);
    return message;
  }

  /** Replaces the override. */
  async override(spec: object): Promise<void> {
    await this.#management.apply(manifest(Autoprovisioners, this.tenant.ref, { spec }));
  }

  deployment(): Promise<WholeObject | undefined> {
    return read(this.#management, Deployments, this.karpenterRef);
  }

  async replicas(): Promise<number | undefined> {
    return (await this.#management.get(Deployments, this.karpenterRef, DeploymentObject))?.spec.replicas;
  }

  controlPlane(): Promise<WholeObject | undefined> {
    return read(this.#management, ControlPlanes, { ...this.karpenterRef, name: this.tenant.name });
  }

  async shims(): Promise<WholeObject[]> {
    const pools = await this.#management.list(NodePools, WholeObject, { namespace: this.tenant.namespace });
    return pools.filter(({ metadata }) => metadata.name.startsWith(`${this.tenant.name}-autoprovision`));
  }

  nodeClass(name = 'default'): Promise<WholeObject | undefined> {
    return read(this.guest, NodeClassResource, { name });
  }

  claims(): Promise<Claim[]> {
    return listClaims(this.guest);
  }

  /** Ids of the cluster's instances that are not terminated. */
  instances(): string[] {
    return this.#sandbox.cloud.instancesOf(this.tenant.infraID).map(({ id }) => id);
  }

  /** Makes Karpenter launch machines, and resolves to their ids once each has both its certificates. */
  async addNodes(count: number, pool: Parameters<typeof nodePool>[0] = {}): Promise<string[]> {
    const before = this.instances();
    const poolManifest = nodePool(pool);
    await ignoring([409], this.guest.create(poolManifest));
    for (let added = 0; added < count; added += 1) {
      this.#pods += 1;
      const nodeSelector = { 'karpenter.sh/nodepool': poolManifest.metadata.name };
      await this.guest.create(
        pod(`${this.tenant.name}-${this.#pods}`, { nodeSelector, labels: { load: 'yes' } }),
      );
    }
    const launched = (): string[] => this.instances().filter((id) => !before.includes(id));
    const stages = (): unknown[] => launched().map((id) => this.#sandbox.machines.get(id)?.stage);
    await expect.poll(stages).toEqual(Array(count).fill('joined'));
    await expect.poll(async () => (await this.status())?.nodes).toBe((await this.claims()).length);
    return launched();
  }
}
