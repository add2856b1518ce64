import type { OperatorAnswers } from '../api/autoprovisioner.ts';
import { UPGRADES_CONFIGMAP } from '../api/names.ts';
import type { Services, Timings } from '../cluster/context.ts';
import { ClusterReconciler } from '../cluster/reconciler.ts';
import { backupName, Backups } from '../cluster/runtime/backups.ts';
import { watchWorkloads, type Workloads } from '../cluster/runtime/workloads.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import { orConditionError } from '../contracts/condition-error.ts';
import type { Ownership } from '../election/ownership.ts';
import { AUTOPROVISION, type GateValues, type Registry } from '../gates/registry.ts';
import type { UnleashSource } from '../gates/unleash.ts';
import { PodUsers } from '../karpenter/pod-users.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { isConflict } from '../kube/client/errors.ts';
import { keyOf, type Ref } from '../kube/objects/resources.ts';
import type { Watch } from '../kube/runtime/cache.ts';
import { messageOf } from '../util/errors.ts';
import { isTrue } from '../kube/objects/metadata.ts';
import { sameJson } from '../util/json.ts';
import { log } from '../util/log.ts';
import { WorkQueue } from '../util/queue.ts';
import { Orphans } from './orphans.ts';
import { rolloutPacing, upgradePacing, type FleetStatuses } from './pacing.ts';
import { writePolicyStatuses } from './policy-status.ts';
import { StoredSlots } from './slots.ts';
import { FleetView } from './view.ts';

export interface FleetOptions {
  client: KubeClient;
  namespace: string;
  registry: Registry;
  featureSet: GateValues;
  flag: GateValues;
  unleash: UnleashSource | undefined;
  maxUpgrading: number;
  maxRolling: string;
  timings: Timings;
}

/** Without a limit, a start would have every guest's answers in memory at once. A slow pass frees its place. */
const PASSES = { concurrency: 16, slowAfterMs: 250 };
const POLICY_STATUS = 'policy status';
/** A rollout changes many clusters; their policy's counts follow in a few writes. */
const POLICY_STATUS_DELAY_MS = 300;

/** Finds hosted clusters, and runs a reconciler for each one that this replica owns. */
export class Fleet {
  readonly view: FleetView;
  readonly backups: Backups;
  readonly #options: FleetOptions;
  readonly #orphans: Orphans;
  readonly #workloads: Workloads;
  readonly #services: Services;
  readonly #reconcilers = new Map<string, ClusterReconciler>();
  readonly #upgrades: StoredSlots;
  readonly #rollouts: StoredSlots;
  readonly #queue: WorkQueue;
  #ownership: Ownership | undefined;
  #onHealth: (() => void) | undefined;
  #areDeploymentsFailing = false;

  constructor(options: FleetOptions) {
    const { client, namespace, registry, timings } = options;
    const onHealth = (): void => this.#healthChanged();
    this.#options = options;
    this.#queue = new WorkQueue({
      ...PASSES,
      clock: client.clock,
      work: (key) => (key === POLICY_STATUS ? this.#writePolicyStatuses() : this.#reconcile(key)),
      onError: (error, key) => log[isConflict(error) ? 'debug' : 'error']({ cluster: key }, messageOf(error)),
    });
    this.view = new FleetView(client, namespace, registry, {
      keepsShims: true,
      onCluster: (key) => this.#clusterChanged(key),
      onStatus: (key) => this.#statusChanged(key),
      onPolicies: () => this.sourcesChanged(),
      onConfigMap: (name) => this.#configMapChanged(name),
      onHealth,
    });
    this.#workloads = watchWorkloads(client, (object) => this.#workloadChanged(object), onHealth);
    this.backups = new Backups(client, this.#workloads.Secret, namespace);
    const writer = client.writingWhile(() => Boolean(this.#ownership?.heldShards().length));
    this.#upgrades = new StoredSlots(writer, this.view, upgradePacing(options.maxUpgrading));
    this.#rollouts = new StoredSlots(
      writer,
      this.view,
      rolloutPacing(options.maxRolling, () => this.#statuses()),
    );
    this.#services = {
      ...timings,
      client,
      view: this.view,
      workloads: this.#workloads,
      upgrades: this.#upgrades,
      rollouts: this.#rollouts,
      hasNodes: () => this.#statuses().some(([, { nodes }]) => nodes),
      podUsers: new PodUsers(),
      resolve: (cluster, override) => {
        const operatorAnswers = this.#operatorAnswers(cluster);
        return { operatorAnswers, resolution: this.view.resolve(cluster, operatorAnswers, { override }) };
      },
      resolveLive: (cluster) => this.view.resolveLive(client, cluster, this.#operatorAnswers(cluster)),
      owns: (key) => this.#ownership?.owns(key) ?? false,
      wake: (key) => this.#wake(key),
    };
    this.#orphans = new Orphans(this.#services);
  }

  get caches(): Watch[] {
    return [...this.view.caches, ...Object.values(this.#workloads)];
  }

  /** Why the operator cannot do all of its job now: a watch of the management cluster is failing. */
  get problem(): string | undefined {
    return this.caches.find((cache) => cache.error)?.error;
  }

  /** The clusters that this replica serves, by key. */
  get reconcilers(): ReadonlyMap<string, ClusterReconciler> {
    return this.#reconcilers;
  }

  get queueDepth(): number {
    return this.#queue.depth;
  }

  /** Resolves once everything has been listed. Until then, a policy that is not read yet would look deleted. */
  async synced(): Promise<void> {
    const { MachineDeployment, AWSMachineTemplate } = this.view.platform.caches;
    // These can hang on a conversion webhook, and a pass waits for them only when it gets to its shims.
    const awaited = this.caches.filter(
      (cache) => cache !== MachineDeployment && cache !== AWSMachineTemplate,
    );
    await Promise.all([...awaited.map((cache) => cache.attempted), this.#options.unleash?.firstAttempt]);
    for (let error = this.#cacheError(); error; error = this.#cacheError()) {
      log.warn(`waiting for the management cluster: ${error}`);
      await new Promise<void>((resolve) => (this.#onHealth = resolve));
    }
  }

  /** Starts the reconcilers of the clusters that this replica owns, and ends the others' at once. */
  own(ownership: Ownership): void {
    this.#ownership = ownership;
    for (const [key, reconciler] of this.#reconcilers) {
      if (ownership.owns(key)) continue;
      reconciler.close();
      this.#reconcilers.delete(key);
    }
    const provisioners = this.view.provisioners.values().map(({ metadata }) => keyOf(metadata));
    for (const key of [...this.view.platform.keys(), ...provisioners]) {
      if (!this.#reconcilers.has(key)) this.#wake(key);
    }
    for (const backup of this.backups.all()) this.#orphans.wake(backupName(backup));
    this.#queue.add(POLICY_STATUS);
  }

  /** Decides every cluster again, and starts a pass only where the answer differs. */
  sourcesChanged(): void {
    for (const [key, { sources }] of this.#reconcilers) {
      const cluster = this.view.readableCluster(key);
      if (cluster && !sameJson(sources, this.#services.resolve(cluster))) this.#clusterChanged(key);
    }
    this.#queue.add(POLICY_STATUS);
  }

  stop(): void {
    this.#ownership = undefined;
    this.#queue.stop();
    this.#orphans.stop();
    for (const reconciler of this.#reconcilers.values()) reconciler.close();
    for (const cache of this.caches) cache.stop();
  }

  #wake(key: string): void {
    if (this.#ownership?.owns(key)) this.#queue.add(key);
  }

  async #reconcile(key: string): Promise<number | undefined> {
    if (!this.#ownership?.owns(key)) return undefined;
    const reconciler = this.#reconcilers.get(key) ?? new ClusterReconciler(key, this.#services);
    this.#reconcilers.set(key, reconciler);
    if (!this.view.readableCluster(key)?.record) {
      for (const backup of this.backups.all(key)) this.#orphans.wake(backupName(backup));
    }
    try {
      const againInMs = await reconciler.reconcile();
      if (!this.view.provisioners.get(key) && !orConditionError(() => this.view.platform.cluster(key))) {
        reconciler.close();
        this.#reconcilers.delete(key);
      }
      return againInMs;
    } catch (error) {
      if (reconciler.isClosed) return undefined;
      throw error;
    }
  }

  async #writePolicyStatuses(): Promise<undefined> {
    await this.#options.client.clock.sleep(POLICY_STATUS_DELAY_MS);
    const isOurDuty = (): boolean => this.#ownership?.ownsFleetDuties() ?? false;
    if (isOurDuty()) await writePolicyStatuses(this.#options.client.writingWhile(isOurDuty), this.view);
    return undefined;
  }

  #statuses(): ReturnType<FleetStatuses> {
    return this.view.provisioners.values().flatMap(({ metadata, status }) => {
      if (!status?.karpenterVersion) return [];
      const key = keyOf(metadata);
      // A cluster that is gone or unreadable keeps its last status, and must not keep its place in a queue.
      if (status.rollout && !isTrue(status.conditions ?? [], 'Ready') && !this.view.readableCluster(key))
        return [];
      return [[key, status] as const];
    });
  }

  #operatorAnswers(cluster: HostedCluster): OperatorAnswers {
    const { featureSet, flag, unleash } = this.#options;
    const { key: id, name, namespace, cloud: platform, region, version, labels } = cluster;
    let answer = unleash?.answer({ id, name, namespace, platform, region, version, labels });
    // If Unleash has not answered this process yet, the answer that is stored in the status still counts.
    if (answer === 'silent')
      answer = this.view.provisioners.get(cluster.key)?.status?.operatorAnswers?.unleash ?? answer;
    return { featureSet: featureSet[AUTOPROVISION], flag: flag[AUTOPROVISION], unleash: answer };
  }

  #clusterChanged(key: string): void {
    this.#reconcilers.get(key)?.preemptIfUrgent();
    this.#wake(key);
    this.#queue.add(POLICY_STATUS);
  }

  #statusChanged(key: string): void {
    if (this.#reconcilers.get(key)?.isWritingStatus === false) this.#wake(key);
    this.#queue.add(POLICY_STATUS);
  }

  #configMapChanged(name: string): void {
    if (name === UPGRADES_CONFIGMAP) {
      for (const key of [...this.#upgrades.takeWaiting(), ...this.#rollouts.takeWaiting()]) this.#wake(key);
      return;
    }
    for (const [key, { sources }] of this.#reconcilers) {
      const { crdsFrom, trustedCA } = sources?.resolution.settings.karpenter ?? {};
      if (name === crdsFrom || name === trustedCA) this.#wake(key);
    }
  }

  #healthChanged(): void {
    this.#onHealth?.();
    // While the watch of Deployments fails, passes poll them instead.
    const isFailing = this.#workloads.Deployment.error !== undefined;
    if (isFailing === this.#areDeploymentsFailing) return;
    this.#areDeploymentsFailing = isFailing;
    for (const key of this.#reconcilers.keys()) this.#wake(key);
  }

  #workloadChanged(object: Ref): void {
    if (object.namespace === this.view.namespace) this.#orphans.wake(object.name);
    for (const key of this.view.platform.keysOwning(object)) this.#wake(key);
  }

  #cacheError(): string | undefined {
    // If a platform cannot be listed, only its own clusters wait.
    const dispensable = new Set<unknown>(Object.values(this.view.platform.caches));
    // Without their CRD there is no override to wait for.
    if (this.view.provisioners.isNotServed) dispensable.add(this.view.provisioners);
    return this.caches.find((cache) => cache.error && !dispensable.has(cache))?.error;
  }
}
