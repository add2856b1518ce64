import { setTimeout as sleep } from 'node:timers/promises';
import type { OperatorAnswers } from '../api/autoprovisioner.ts';
import { UPGRADES_CONFIGMAP } from '../api/names.ts';
import { Tenant, type TenantContext } from '../cluster/reconciler.ts';
import { backupName, Backups } from '../cluster/runtime/backups.ts';
import { watchWorkloads, type Workloads } from '../cluster/runtime/workloads.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import { orConditionError } from '../contracts/condition-error.ts';
import type { Ownership } from '../election/ownership.ts';
import { AUTOPROVISION, type GateValues, type Registry } from '../gates/registry.ts';
import type { UnleashSource } from '../gates/unleash.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { isConflict } from '../kube/client/errors.ts';
import { keyOf, type Ref } from '../kube/objects/resources.ts';
import { messageOf } from '../util/errors.ts';
import { sameJson } from '../util/json.ts';
import { log } from '../util/log.ts';
import { WorkQueue } from '../util/queue.ts';
import { Orphans } from './orphans.ts';
import { writePolicyStatuses } from './policy-status.ts';
import { UpgradeSlots } from './upgrade-slots.ts';
import { FleetView, type WatchHealth } from './view.ts';

export interface FleetOptions {
  client: KubeClient;
  namespace: string;
  registry: Registry;
  featureSet: GateValues;
  flag: GateValues;
  unleash: UnleashSource | undefined;
  maxUpgrading: number;
  deletionTimeoutMs: number;
  settleMs: number;
}

/** A start would otherwise hold every guest's answers in memory at once. Slow guests give up their place. */
const PASSES = { concurrency: 16, slowAfterMs: 250 };
const POLICY_STATUS = 'policy status';
/** A rollout changes many clusters; their policy's counts follow in a few writes. */
const POLICY_STATUS_DELAY_MS = 300;

/** Finds hosted clusters, and runs a tenant for each one that this replica owns. */
export class Fleet {
  readonly view: FleetView;
  readonly backups: Backups;
  readonly #options: FleetOptions;
  readonly #orphans: Orphans;
  readonly #workloads: Workloads;
  readonly #context: TenantContext;
  readonly #tenants = new Map<string, Tenant>();
  readonly #queue = new WorkQueue({
    ...PASSES,
    work: (key) => (key === POLICY_STATUS ? this.#writePolicyStatuses() : this.#reconcile(key)),
    onError: (error, key) => log[isConflict(error) ? 'debug' : 'error']({ cluster: key }, messageOf(error)),
  });
  #ownership: Ownership | undefined;
  #onHealth: (() => void) | undefined;
  #areDeploymentsFailing = false;

  constructor(options: FleetOptions) {
    const { client, namespace, registry, settleMs, deletionTimeoutMs } = options;
    const onHealth = (): void => this.#healthChanged();
    this.#options = options;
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
    const owns = (key: string): boolean => this.#ownership?.owns(key) ?? false;
    this.#orphans = new Orphans({
      client,
      view: this.view,
      workloads: this.#workloads,
      deletionTimeoutMs,
      owns,
    });
    this.#context = {
      client,
      settleMs,
      deletionTimeoutMs,
      view: this.view,
      workloads: this.#workloads,
      upgrades: new UpgradeSlots(
        client.writingWhile(() => Boolean(this.#ownership?.heldShards().length)),
        this.view,
        namespace,
        options.maxUpgrading,
      ),
      operatorAnswers: (cluster) => this.#operatorAnswers(cluster),
      owns,
      wake: (key) => this.#wake(key),
    };
  }

  get caches(): WatchHealth[] {
    return [...this.view.caches, ...Object.values(this.#workloads)];
  }

  /** Why the operator cannot do all of its job now: a watch of the management cluster is failing. */
  get problem(): string | undefined {
    return this.caches.find((cache) => cache.error)?.error;
  }

  /** The clusters that this replica serves, by key. */
  get tenants(): ReadonlyMap<string, Tenant> {
    return this.#tenants;
  }

  get queueDepth(): number {
    return this.#queue.depth;
  }

  /** Resolves once everything has been listed. To act sooner would take a policy not yet read for one that is gone. */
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

  /** Starts the tenants of the clusters that this replica owns, and ends the others' at once. */
  own(ownership: Ownership): void {
    this.#ownership = ownership;
    for (const [key, tenant] of this.#tenants) {
      if (ownership.owns(key)) continue;
      tenant.close();
      this.#tenants.delete(key);
    }
    const provisioners = this.view.provisioners.values().map(({ metadata }) => keyOf(metadata));
    for (const key of [...this.view.platform.keys(), ...provisioners]) {
      if (!this.#tenants.has(key)) this.#wake(key);
    }
    for (const backup of this.backups.all()) this.#orphans.wake(backupName(backup));
    this.#queue.add(POLICY_STATUS);
  }

  /** Decides every cluster again, and starts a pass only where the answer differs. */
  sourcesChanged(): void {
    for (const [key, { inputs }] of this.#tenants) {
      const cluster = this.view.readableCluster(key);
      if (!cluster) continue;
      const operatorAnswers = this.#operatorAnswers(cluster);
      if (!sameJson(inputs, { operatorAnswers, resolution: this.view.resolve(cluster, operatorAnswers) }))
        this.#clusterChanged(key);
    }
    this.#queue.add(POLICY_STATUS);
  }

  stop(): void {
    this.#ownership = undefined;
    this.#queue.stop();
    this.#orphans.stop();
    for (const tenant of this.#tenants.values()) tenant.close();
    this.view.stop();
    for (const cache of Object.values(this.#workloads)) cache.stop();
  }

  #wake(key: string): void {
    if (this.#ownership?.owns(key)) this.#queue.add(key);
  }

  async #reconcile(key: string): Promise<number | undefined> {
    if (!this.#ownership?.owns(key)) return undefined;
    const tenant = this.#tenants.get(key) ?? new Tenant(key, this.#context);
    this.#tenants.set(key, tenant);
    if (!this.view.readableCluster(key)?.record) {
      for (const backup of this.backups.all(key)) this.#orphans.wake(backupName(backup));
    }
    try {
      const againInMs = await tenant.reconcile();
      if (!this.view.provisioners.get(key) && !orConditionError(() => this.view.platform.cluster(key))) {
        tenant.close();
        this.#tenants.delete(key);
      }
      return againInMs;
    } catch (error) {
      if (tenant.isClosed) return undefined;
      throw error;
    }
  }

  async #writePolicyStatuses(): Promise<undefined> {
    await sleep(POLICY_STATUS_DELAY_MS);
    const isOurDuty = (): boolean => this.#ownership?.ownsFleetDuties() ?? false;
    if (isOurDuty()) await writePolicyStatuses(this.#options.client.writingWhile(isOurDuty), this.view);
    return undefined;
  }

  #operatorAnswers(cluster: HostedCluster): OperatorAnswers {
    const { featureSet, flag, unleash } = this.#options;
    const { key: id, name, namespace, cloud: platform, region, version, labels } = cluster;
    let answer = unleash?.answer({ id, name, namespace, platform, region, version, labels });
    // Silence is not "off": what it said before this process started still stands.
    if (answer === 'silent')
      answer = this.view.provisioners.get(cluster.key)?.status?.operatorAnswers?.unleash ?? answer;
    return { featureSet: featureSet[AUTOPROVISION], flag: flag[AUTOPROVISION], unleash: answer };
  }

  #clusterChanged(key: string): void {
    this.#tenants.get(key)?.preemptIfUrgent();
    this.#wake(key);
    this.#queue.add(POLICY_STATUS);
  }

  #statusChanged(key: string): void {
    if (this.#tenants.get(key)?.status.isWriting === false) this.#wake(key);
    this.#queue.add(POLICY_STATUS);
  }

  #configMapChanged(name: string): void {
    const { waiting } = this.#context.upgrades;
    if (name === UPGRADES_CONFIGMAP) {
      for (const key of waiting) this.#wake(key);
      waiting.clear();
      return;
    }
    for (const [key, { inputs }] of this.#tenants) {
      const { crdsFrom, trustedCA } = inputs?.resolution.settings.karpenter ?? {};
      if (name === crdsFrom || name === trustedCA) this.#wake(key);
    }
  }

  #healthChanged(): void {
    this.#onHealth?.();
    // While the watch of Deployments fails, passes poll them instead.
    const isFailing = this.#workloads.Deployment.error !== undefined;
    if (isFailing === this.#areDeploymentsFailing) return;
    this.#areDeploymentsFailing = isFailing;
    for (const key of this.#tenants.keys()) this.#wake(key);
  }

  #workloadChanged(object: Ref): void {
    if (object.namespace === this.view.namespace) this.#orphans.wake(object.name);
    for (const key of this.view.platform.keysOwning(object)) this.#wake(key);
  }

  #cacheError(): string | undefined {
    // A platform whose lists fail holds back only its own clusters.
    const dispensable = new Set<unknown>(Object.values(this.view.platform.caches));
    // Without their CRD there is no override to wait for.
    if (this.view.provisioners.isNotServed) dispensable.add(this.view.provisioners);
    return this.caches.find((cache) => cache.error && !dispensable.has(cache))?.error;
  }
}
