import { Autoprovisioner, Autoprovisioners, type OperatorAnswers } from '../api/autoprovisioner.ts';
import { UPGRADES_CONFIGMAP } from '../api/names.ts';
import { Policies, Policy, type PolicySpec } from '../api/policy.ts';
import type { OverrideSpec } from '../api/settings.ts';
import type { Stored } from '../api/stored.ts';
import type { ManagementView } from '../cluster/context.ts';
import { AdminFiles, ConfigMapObject } from '../cluster/runtime/admin-files.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import { ConditionError, orConditionError } from '../contracts/condition-error.ts';
import type { Platform } from '../contracts/platform.ts';
import { overrideLayer, policyLayers, type PolicyLayer } from '../gates/layers.ts';
import { AUTOPROVISION, type Registry } from '../gates/registry.ts';
import { resolve, type Resolution } from '../gates/resolve.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { ConfigMaps, refOf } from '../kube/objects/resources.ts';
import { Cache, type Watch } from '../kube/runtime/cache.ts';
import { sameJson } from '../util/json.ts';
import { Platforms } from './platforms.ts';

export interface ViewOptions {
  keepsShims?: boolean;
  /** Something about this cluster, or its override, changed. */
  onCluster?(key: string): void;
  /** An Autoprovisioner's or a policy's status changed. */
  onStatus?(key: string): void;
  onPolicies?(): void;
  /** A ConfigMap in the operator's namespace changed. */
  onConfigMap?(name: string): void;
  onHealth?(): void;
}

/** Other policies, or another override, than those in the cluster. */
export interface Supposing {
  policies?: PolicyLayer[];
  override?: Stored<OverrideSpec> | undefined;
}

/** The watches of the management cluster. The commands use them too, and so come to the operator's own answers. */
export class FleetView implements ManagementView {
  readonly platform: Platform;
  readonly provisioners: Cache<Autoprovisioner>;
  readonly policies: Cache<Policy>;
  readonly configMaps: Cache<ConfigMapObject>;
  readonly files: AdminFiles;
  readonly registry: Registry;
  /** The operator's own. */
  readonly namespace: string;
  #layers: PolicyLayer[] | undefined;

  constructor(client: KubeClient, namespace: string, registry: Registry, options: ViewOptions = {}) {
    const onHealth = (): void => options.onHealth?.();
    const policiesChanged = (): void => {
      this.#layers = undefined;
      options.onPolicies?.();
    };
    this.registry = registry;
    this.namespace = namespace;
    this.platform = new Platforms(client, {
      keepsShims: options.keepsShims ?? false,
      onChange: (key) => options.onCluster?.(key),
      onHealth,
    });
    this.provisioners = new Cache(client, {
      resource: Autoprovisioners,
      schema: Autoprovisioner,
      onHealth,
      onChange(now, before, key) {
        const inputs = (object?: Autoprovisioner): unknown => [
          object?.metadata.uid,
          object?.metadata.generation,
          object?.metadata.annotations,
        ];
        if (sameJson(inputs(now), inputs(before))) options.onStatus?.(key);
        else options.onCluster?.(key);
      },
    });
    this.policies = new Cache(client, {
      resource: Policies,
      schema: Policy,
      onHealth,
      onChange(now, before, key) {
        if (now && sameJson(now.spec, before?.spec)) options.onStatus?.(key);
        else policiesChanged();
      },
    });
    this.configMaps = new Cache(client, {
      resource: ConfigMaps,
      schema: ConfigMapObject,
      namespace,
      onHealth,
      onChange(now, before) {
        const name = (now ?? before)?.metadata.name ?? '';
        if (name !== UPGRADES_CONFIGMAP) policiesChanged();
        options.onConfigMap?.(name);
      },
    });
    this.files = new AdminFiles(this.configMaps, namespace);
  }

  get caches(): Watch[] {
    return [this.provisioners, this.policies, this.configMaps, ...Object.values(this.platform.caches)];
  }

  /** Undefined for a cluster that does not exist, or cannot be read. */
  readableCluster(key: string): HostedCluster | undefined {
    const cluster = orConditionError(() => this.platform.cluster(key));
    return cluster instanceof ConditionError ? undefined : cluster;
  }

  /** Weakest first. */
  get layers(): PolicyLayer[] {
    this.#layers ??= this.toLayers(this.policies.values());
    return this.#layers;
  }

  toLayers(policies: { metadata: { name: string }; spec: PolicySpec }[]): PolicyLayer[] {
    return policyLayers(policies, this.registry, (settings) => this.files.check(settings));
  }

  resolve(cluster: HostedCluster, operator: OperatorAnswers, supposing: Supposing = {}): Resolution {
    const provisioner = this.provisioners.get(cluster.key);
    const override = overrideLayer(supposing.override ?? provisioner?.spec ?? {}, this.registry);
    return resolve({
      cluster,
      operator,
      builtIn: this.registry.gates.find(({ name }) => name === AUTOPROVISION)?.default ?? false,
      policies: supposing.policies ?? this.layers,
      override,
      lastGate: cluster.record?.gate ?? provisioner?.status?.gate,
    });
  }

  /** Resolves from the policies and the override as the API server has them now. */
  async resolveLive(
    client: KubeClient,
    cluster: HostedCluster,
    operator: OperatorAnswers,
  ): Promise<Resolution> {
    const [policies, provisioner] = await Promise.all([
      client.list(Policies, Policy),
      client.get(Autoprovisioners, refOf(cluster.key), Autoprovisioner),
    ]);
    return this.resolve(cluster, operator, {
      policies: this.toLayers(policies),
      override: provisioner?.spec ?? {},
    });
  }

  stop(): void {
    for (const cache of this.caches) cache.stop();
  }
}
