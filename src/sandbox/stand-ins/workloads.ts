import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import * as z from 'zod';
import type { KubeClient } from '../../kube/client/client.ts';
import { Identified, Metadata } from '../../kube/objects/metadata.ts';
import { Deployments, pathOf, Pods, Secrets, ServiceAccounts } from '../../kube/objects/resources.ts';
import type { Cache } from '../../kube/runtime/cache.ts';
import { digest } from '../../util/digest.ts';
import { messageOf } from '../../util/errors.ts';
import { condition, Loop, TimedConditions, withConditions, type Report } from './loop.ts';
import { PodFiles, PodTemplate } from './pod-files.ts';

/** A container to run, with its mount paths already mapped to local folders. */
export interface Launch {
  namespace: string;
  image: string;
  args: string[];
  env: Record<string, string>;
  mounts: Record<string, string>;
  /** The pod's other containers. */
  sidecars: Pick<Launch, 'args' | 'env'>[];
  /** Aborts when the pod is no longer wanted, which may be before it is ready. */
  signal: AbortSignal;
}

export interface Workload {
  stop(): Promise<unknown>;
  /** Resolves if it ends by itself, upon which it is started again. */
  exited?: Promise<unknown>;
}

/** Resolves once the workload is ready. A rejection is a crash, and it is tried again. */
export type Launcher = (launch: Launch) => Promise<Workload>;

/** Runs nothing and is ready at once, for tests that play Karpenter's part themselves. */
export const idleLauncher: Launcher = () => Promise.resolve({ stop: () => Promise.resolve() });

const NAME = 'autoprovision-karpenter';
/** HyperShift's egress policy applies to every pod of a control plane that lacks this label. */
const EGRESS_EXEMPTION = 'hypershift.openshift.io/need-management-kas-access';
const RESTART_MS = 300;
const BROKEN_IMAGE_DEADLINE_MS = 1000;

const Deployment = z.object({
  metadata: Metadata.extend({ namespace: z.string() }),
  spec: z.object({
    replicas: z.number(),
    progressDeadlineSeconds: z.number(),
    strategy: z.object({ type: z.string() }),
    template: PodTemplate,
  }),
  status: z.looseObject({ conditions: TimedConditions }),
});
type Deployment = z.infer<typeof Deployment>;

/** One pod template at work. A single workload stands for all of its replicas. */
interface Revision {
  id: string;
  files: PodFiles;
  createdAt: number;
  ready: boolean;
  wasReady: boolean;
  stop: AbortController;
  ended: Promise<void>;
}

/** A stand-in for the management cluster's Deployment controller and kubelets, for Karpenter alone. */
export class Workloads {
  /** Starts the workloads from now on. */
  launcher: Launcher;
  /** Images that never start. Their rollout passes its deadline in a second. */
  readonly brokenImages = new Set<string>();
  /** Namespaces that reach the cloud through an address which HyperShift's egress policy blocks, such as a proxy's. */
  readonly cloudBehindEgressPolicy = new Set<string>();
  /** Each workload that became ready, oldest first. */
  readonly launches: Launch[] = [];
  readonly #loop: Loop;
  readonly #report: Report;
  readonly #deployments: Cache<Deployment>;
  readonly #revisions = new Map<string, Set<Revision>>();
  #stopped = false;

  constructor(client: KubeClient, launcher: Launcher, report: Report) {
    this.launcher = launcher;
    this.#report = report;
    this.#loop = new Loop(client, report, (namespace) => this.#reconcile(namespace));
    const fieldSelector = `metadata.name=${NAME}`;
    const namespaceOf = ({ metadata }: Identified): (string | undefined)[] => [metadata.namespace];
    this.#deployments = this.#loop.watch(
      { resource: Deployments, schema: Deployment, fieldSelector },
      namespaceOf,
    );
    this.#loop.watch({ resource: Secrets, schema: Identified, fieldSelector }, namespaceOf);
  }

  isRunning(namespace: string): boolean {
    return [...(this.#revisions.get(namespace) ?? [])].some(({ ready }) => ready);
  }

  /** Ends a namespace's workloads and starts them again, as deleting their pods would. */
  async restart(namespace: string): Promise<void> {
    await this.#end(namespace, () => true);
    this.#loop.add(namespace);
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    this.#loop.stop();
    await Promise.all([...this.#revisions.keys()].map((namespace) => this.#end(namespace, () => true)));
  }

  async #reconcile(namespace: string): Promise<number | undefined> {
    const deployment = this.#deployments.get({ namespace, name: NAME });
    if (!deployment || deployment.spec.replicas === 0) {
      await this.#end(namespace, () => true);
      if (deployment) await this.#writeStatus(deployment, undefined, false);
      return undefined;
    }

    const { template, strategy, progressDeadlineSeconds } = deployment.spec;
    const id = digest([deployment.metadata.uid, template], 10);
    const revisions = this.#revisions.get(namespace) ?? new Set();
    this.#revisions.set(namespace, revisions);
    const current = [...revisions].find((revision) => revision.id === id && !revision.stop.signal.aborted);
    const replaceAll = strategy.type === 'Recreate' || current?.ready;
    await this.#end(namespace, (old) => old !== current && (replaceAll || !old.ready));
    if (this.#stopped) return undefined;
    const revision = current ?? this.#begin(id, namespace, template);
    if (!current) revisions.add(revision);

    for (const { files } of revisions) {
      // A running pod keeps its last files when their source goes.
      await files.sync().catch((error: unknown) => this.#report(`${namespace}: ${messageOf(error)}`));
    }
    const broken = this.brokenImages.has(template.spec.containers[0].image);
    const deadlineMs = broken ? BROKEN_IMAGE_DEADLINE_MS : progressDeadlineSeconds * 1000;
    const leftMs = revision.wasReady ? Infinity : revision.createdAt + deadlineMs - Date.now();
    await this.#writeStatus(deployment, revision, leftMs <= 0);
    return leftMs > 0 && leftMs < Infinity ? leftMs : undefined;
  }

  #begin(id: string, namespace: string, template: PodTemplate): Revision {
    const revision: Revision = {
      id,
      files: new PodFiles(this.#loop.client, namespace, template),
      createdAt: Date.now(),
      ready: false,
      wasReady: false,
      stop: new AbortController(),
      ended: Promise.resolve(),
    };
    revision.ended = this.#keepRunning(revision, namespace, template);
    return revision;
  }

  async #end(namespace: string, isUnwanted: (revision: Revision) => boolean): Promise<void> {
    const revisions = this.#revisions.get(namespace) ?? new Set();
    for (const revision of [...revisions].filter(isUnwanted)) {
      revision.stop.abort();
      await revision.ended;
      revisions.delete(revision);
    }
  }

  async #keepRunning(revision: Revision, namespace: string, template: PodTemplate): Promise<void> {
    const { signal } = revision.stop;
    const unwanted = once(signal, 'abort');
    while (!signal.aborted) {
      try {
        const launch = await this.#prepare(revision, namespace, template);
        const workload = await this.launcher(launch);
        this.launches.push(launch);
        revision.ready = revision.wasReady = true;
        this.#loop.add(namespace);
        await Promise.race([unwanted, workload.exited ?? unwanted]);
        await workload.stop();
      } catch (error) {
        this.#report(`${namespace}: the pod does not start: ${messageOf(error)}`);
      }
      if (revision.ready) this.#loop.add(namespace);
      revision.ready = false;
      await Promise.race([unwanted, sleep(RESTART_MS)]);
    }
  }

  async #prepare({ files, stop }: Revision, namespace: string, template: PodTemplate): Promise<Launch> {
    const { client } = this.#loop;
    const { serviceAccountName: name, containers } = template.spec;
    const [{ image }] = containers;
    if (name && !(await client.get(ServiceAccounts, { namespace, name }, Identified))) {
      throw new Error(`ServiceAccount "${name}" not found`);
    }
    // A dry run holds the pod to the namespace's security level and to the priority classes that exist.
    const pod = { ...template, metadata: { ...template.metadata, name: NAME } };
    await client.request('POST', `${pathOf(Pods, { namespace })}?dryRun=All`, pod);
    if (this.brokenImages.has(image)) throw new Error(`cannot pull ${image}`);
    if (this.cloudBehindEgressPolicy.has(namespace) && !(EGRESS_EXEMPTION in template.metadata.labels)) {
      throw new Error('ec2 api connectivity check failed: the egress policy drops the connection');
    }
    await files.sync();
    const commandOf = async (container: (typeof containers)[0]): Promise<Launch['sidecars'][0]> => ({
      args: container.args.map((arg) => files.mapPaths(arg)),
      env: await files.environment(container),
    });
    return {
      namespace,
      image,
      ...(await commandOf(containers[0])),
      sidecars: await Promise.all(containers.slice(1).map(commandOf)),
      mounts: files.mounts,
      signal: stop.signal,
    };
  }

  #writeStatus(deployment: Deployment, current: Revision | undefined, overdue: boolean): Promise<void> {
    const { metadata, spec, status } = deployment;
    const revisions = [...(this.#revisions.get(metadata.namespace) ?? [])];
    const ready = spec.replicas * revisions.filter((revision) => revision.ready).length;
    const available = ready >= spec.replicas;
    const progress = !current || current.wasReady ? 'NewReplicaSetAvailable' : 'ReplicaSetUpdated';
    const counts = {
      replicas: spec.replicas * revisions.length,
      updatedReplicas: spec.replicas,
      readyReplicas: ready,
      availableReplicas: ready,
      unavailableReplicas: spec.replicas * revisions.length - ready,
    };
    const updates = [
      condition('Available', available, `MinimumReplicas${available ? 'Available' : 'Unavailable'}`),
      condition('Progressing', !overdue, overdue ? 'ProgressDeadlineExceeded' : progress),
    ].map((update) => ({ ...update, message: `The stand-in reports ${update.reason}` }));
    // The API server leaves zeros out, so they are given their value before the comparison.
    const zeros = Object.fromEntries(Object.keys(counts).map((count) => [count, 0]));
    return this.#loop.setStatus(
      Deployments,
      { metadata, status: { ...zeros, ...status } },
      {
        ...counts,
        observedGeneration: metadata.generation,
        conditions: withConditions(status.conditions, updates),
      },
    );
  }
}
