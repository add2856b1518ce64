import * as z from 'zod';
import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { Policies } from '../../src/api/policy.ts';
import { Conditions, findCondition, WholeObject, type Condition } from '../../src/kube/objects/metadata.ts';
import { manifest, Secrets, type Resource } from '../../src/kube/objects/resources.ts';
import type { Sandbox } from '../../src/sandbox/sandbox.ts';
import { CLUSTER_LABEL, Clusters, Templates } from '../../src/sandbox/stand-ins/cluster-api/api.ts';
import { TEMPLATE, type ClusterApiTenant } from '../../src/sandbox/stand-ins/cluster-api/cluster-api.ts';
import { base64 } from '../../src/util/schemas.ts';
import { timestamp } from '../../src/util/text.ts';

const Status = z.object({ status: z.looseObject({ conditions: Conditions }) });

/** What an admin does to one Cluster, and sees of it. */
export class ClusterAdmin {
  readonly #sandbox: Sandbox;
  readonly #tenant: ClusterApiTenant;

  constructor(sandbox: Sandbox, tenant: ClusterApiTenant) {
    this.#sandbox = sandbox;
    this.#tenant = tenant;
  }

  /** A policy for the Cluster's namespace that turns the gate on. */
  async applyPolicy(more: object = {}): Promise<void> {
    const { ref, aws } = this.#tenant;
    const spec = {
      namespaces: [ref.namespace],
      featureGates: { Autoprovision: true },
      provider: 'aws',
      clusterAPI: { template: TEMPLATE },
      aws,
      ...more,
    };
    await this.#sandbox.management.apply([manifest(Policies, { name: ref.namespace }, { spec })]);
  }

  async condition(type: string): Promise<Condition | undefined> {
    const object = await this.#sandbox.management.client.get(Autoprovisioners, this.#tenant.ref, Status);
    return findCondition(object?.status.conditions ?? [], type);
  }

  async patchCluster(spec: object): Promise<void> {
    await this.#sandbox.management.client.patch(Clusters, this.#tenant.ref, { spec });
  }

  async patchTemplate(spec: object): Promise<void> {
    const { namespace, name } = this.#tenant.ref;
    const ref = { namespace, name: `${name}-workers` };
    await this.#sandbox.management.client.patch(Templates, ref, { spec: { template: { spec } } });
  }

  /** The objects of a kind that carry the Cluster's label. */
  objects(kind: Resource): Promise<WholeObject[]> {
    const { namespace, name } = this.#tenant.ref;
    const selection = { namespace, labelSelector: `${CLUSTER_LABEL}=${name}` };
    return this.#sandbox.management.client.list(kind, WholeObject, selection);
  }

  /** Every bootstrap token in the guest, whoever made it. */
  tokens(): Promise<WholeObject[]> {
    const fieldSelector = 'type=bootstrap.kubernetes.io/token';
    return this.#tenant.guest.client.list(Secrets, WholeObject, { fieldSelector });
  }

  /** Lets time pass for the tokens, until they have this long left. */
  async ageTokens(leftMs: number): Promise<void> {
    const data = { expiration: base64(timestamp(Date.now() + leftMs)) };
    for (const { metadata } of await this.tokens())
      await this.#tenant.guest.client.patch(Secrets, metadata, { data });
  }
}
