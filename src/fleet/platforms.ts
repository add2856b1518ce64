import type { HostedCluster } from '../contracts/cluster.ts';
import { ConditionError, orConditionError } from '../contracts/condition-error.ts';
import type {
  ClusterHandle,
  ClusterScope,
  Platform,
  PlatformOptions,
  RecordState,
  ReplacedNodes,
  SettingsChange,
} from '../contracts/platform.ts';
import type { KubeClient } from '../kube/client/client.ts';
import type { Ref } from '../kube/objects/resources.ts';
import { ClusterApi } from '../platforms/cluster-api/platform.ts';
import { HyperShift } from '../platforms/hypershift/platform.ts';

/** Presents all platforms as one. Each is idle until its CRDs exist and have been listed, and delays no other. */
export class Platforms implements Platform {
  readonly caches: Platform['caches'];
  readonly shimKinds: string[];
  readonly #all: Platform[];
  readonly #listed = new Set<Platform>();

  constructor(client: KubeClient, options: PlatformOptions) {
    const observed: PlatformOptions = {
      ...options,
      onHealth: () => {
        this.#admitListed(options);
        options.onHealth();
      },
    };
    this.#all = [new HyperShift(client, observed), new ClusterApi(client, observed)];
    this.caches = Object.fromEntries(this.#all.flatMap(({ caches }) => Object.entries(caches)));
    this.shimKinds = this.#all.flatMap(({ shimKinds }) => shimKinds);
  }

  keys(): string[] {
    return [...new Set(this.#ready.flatMap((platform) => platform.keys()))];
  }

  keysOwning(object: Ref): string[] {
    return this.#all.flatMap((platform) => platform.keysOwning(object));
  }

  recordState(key: string): RecordState {
    return this.#platformOf(key)?.recordState(key) ?? 'nothing';
  }

  cluster(key: string): HostedCluster | undefined {
    const cluster = this.#platformOf(key)?.cluster(key);
    const unlisted = this.#all.find((platform) => !this.#listed.has(platform));
    if (!cluster && unlisted) throw new ConditionError('ClusterUnreadable', errorOf(unlisted) ?? '');
    return cluster;
  }

  replacedNodes(change: SettingsChange): ReplacedNodes {
    return this.#platformOf(change.cluster.key)?.replacedNodes(change) ?? 'none';
  }

  attach(key: string, scope: ClusterScope): ClusterHandle {
    const platform = this.#platformOf(key);
    if (!platform) throw new Error(`there is no hosted cluster ${key}`);
    return platform.attach(key, scope);
  }

  get #ready(): Platform[] {
    return this.#all.filter((platform) => this.#listed.has(platform));
  }

  /** A platform is used only once all its lists are complete. Before that, it would take an unread record for none. */
  #admitListed(options: PlatformOptions): void {
    for (const platform of this.#all) {
      if (this.#listed.has(platform) || errorOf(platform)) continue;
      this.#listed.add(platform);
      for (const key of platform.keys()) options.onChange(key);
    }
  }

  /** Two platforms can have a cluster of one name. The one that has a Karpenter keeps the name. */
  #platformOf(key: string): Platform | undefined {
    return (
      this.#ready.find((platform) => platform.recordState(key) !== 'nothing') ??
      this.#ready.find((platform) => orConditionError(() => platform.cluster(key)))
    );
  }
}

/** Why one of the watches that tell which clusters exist is failing, if one is. */
export function errorOf({ caches, shimKinds }: Platform): string | undefined {
  const needed = Object.entries(caches).filter(([kind]) => !shimKinds.includes(kind));
  return needed.find(([, cache]) => cache.error)?.[1].error;
}
