import { setTimeout as sleep } from 'node:timers/promises';
import pMap from 'p-map';
import { Csr, isPendingKubeletCsr } from '../../src/approval/csr.ts';
import { NodeClaims } from '../../src/karpenter/claims.ts';
import { KubeClient } from '../../src/kube/client/client.ts';
import { Identified } from '../../src/kube/objects/metadata.ts';
import { Csrs } from '../../src/kube/objects/resources.ts';
import type { Cloud } from '../../src/sandbox/stand-ins/aws/cloud.ts';
import type { Tenant } from '../../src/sandbox/stand-ins/hypershift/tenant.ts';
import { messageOf } from '../../src/util/errors.ts';
import { WorkQueue } from '../../src/util/queue.ts';
import { timestamp } from '../../src/util/text.ts';
import { addClaim, launch, submit } from './machines.ts';
import { csrOf, type CsrKind, type CsrRequest } from './objects.ts';
import { Observer } from './observe.ts';
import { median, note, timed } from './results.ts';

export interface Sample {
  ms: number;
  /** To EC2, from the launch of the machines on. */
  calls: number;
}

const CONCURRENT_REQUESTS = 200;
/** A real machine takes a minute or more from its launch to its first request. */
const BOOT_MS = 1500;
/** Keeps single requests below the peer's limit of five writes a second. */
const PAUSE_MS = 220;

/** Times one guest's requests, from the creation of the first to the approval of the last. */
export class CsrTimer {
  readonly #cloud: Cloud;
  readonly #tenant: Tenant;
  readonly #approved = new Set<string>();
  readonly #observer: Observer<Csr>;
  /** Who writes the claims. Under limits, the launch gate takes them only from Karpenter. */
  claimant: KubeClient;
  #bareApprover: WorkQueue | undefined;

  constructor(cloud: Cloud, tenant: Tenant) {
    this.#cloud = cloud;
    this.#tenant = tenant;
    this.claimant = tenant.guest.client;
    this.#observer = new Observer(tenant.guest.client, {
      resource: Csrs,
      schema: Csr,
      onChange: (csr, _previous, name) => {
        if (csr && isPendingKubeletCsr(csr)) this.#bareApprover?.add(name);
        else if (csr) this.#approved.add(name);
      },
    });
  }

  /** For a guest that no operator serves: from now on, this client approves every request, and needs no claims. */
  approveUnchecked(concurrency: number): this {
    this.#bareApprover?.stop();
    this.#bareApprover = new WorkQueue({
      concurrency,
      work: async (name) => {
        const conditions = [{ type: 'Approved', status: 'True', lastUpdateTime: timestamp(Date.now()) }];
        await this.#tenant.guest.client.patch(Csrs, { name }, { status: { conditions } }, 'approval');
        return undefined;
      },
      onError: (error) => note(`the floor cannot approve: ${messageOf(error)}`),
    });
    return this;
  }

  burst(kind: CsrKind, count: number): Promise<Sample> {
    return this.#withMachines(kind, count, (requests) => this.#time(requests));
  }

  oneByOne(count: number): Promise<Sample> {
    const timeOne = (request: CsrRequest): Promise<number> =>
      sleep(PAUSE_MS).then(() => this.#time([request]));
    return this.#withMachines('client', count, async (requests) =>
      median(await pMap(requests, timeOne, { concurrency: 1 })),
    );
  }

  /** Deletes what the runs so far have left. */
  async clear(): Promise<void> {
    const { client } = this.#tenant.guest;
    for (const resource of this.#bareApprover ? [Csrs] : [Csrs, NodeClaims]) {
      // The answer to deleting them all at once would list them all, and be too large.
      const objects = await client.list(resource, Identified, { metadataOnly: true });
      const remove = async ({ metadata }: Identified): Promise<void> => {
        // Under limits, the operator gives a claim Karpenter's finalizer.
        if (resource === NodeClaims)
          await client.patch(resource, metadata, { metadata: { finalizers: null } });
        await client.delete(resource, metadata);
      };
      await pMap(objects, remove, { concurrency: 16 });
    }
    for (const { id } of this.#cloud.instancesOf(this.#tenant.infraID)) this.#cloud.terminate(id);
    await this.#observer.until(({ size }) => size === 0);
  }

  stop(): void {
    this.#bareApprover?.stop();
    this.#observer.stop();
  }

  async #withMachines(
    kind: CsrKind,
    count: number,
    time: (requests: CsrRequest[]) => Promise<number>,
  ): Promise<Sample> {
    await this.clear();
    const callsBefore = this.#cloud.callCount('DescribeInstances');
    const instances = Array.from({ length: count }, () => launch(this.#cloud, this.#tenant));
    const requests = await pMap(instances, (instance) => csrOf(instance, kind));
    if (!this.#bareApprover) {
      await pMap(instances, (instance) => addClaim(this.claimant, instance, kind === 'serving'), {
        concurrency: 50,
      });
      await sleep(BOOT_MS);
    }
    const ms = await time(requests);
    return { ms, calls: this.#cloud.callCount('DescribeInstances') - callsBefore };
  }

  #time(requests: CsrRequest[]): Promise<number> {
    const expected = this.#approved.size + requests.length;
    const guest = this.#tenant.guest.client;
    return timed(async () => {
      await pMap(requests, (request) => submit(guest, request), { concurrency: CONCURRENT_REQUESTS });
      await this.#observer.until(() => this.#approved.size >= expected);
    });
  }
}
