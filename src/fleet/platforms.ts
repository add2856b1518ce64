import { orBlocked } from '../contracts/blocked.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import type {
  ClusterHandle,
  ClusterScope,
  Holding,
  Platform,
  PlatformEvents,
} from '../contracts/platform.ts';
import type { KubeClient } from '../kube/client.ts';
import { runsInPod } from '../kube/pod.ts';
import type { Ref } from '../kube/resources.ts';
import { ClusterApi } from '../platforms/cluster-api/platform.ts';
import { HyperShift } from '../platforms/hypershift/platform.ts';

/** Every platform as one. Each is idle until its CRDs exist. */
export class Platforms implements Platform {
  readonly caches: Platform['caches'];
  readonly #all: Platform[];

  constructor(client: KubeClient, events: PlatformEvents) {
    this.#all = [new HyperShift(client, events, runsInPod()), new ClusterApi(client, events)];
    this.caches = Object.fromEntries(this.#all.flatMap(({ caches }) => Object.entries(caches)));
  }

  keys(): string[] {
    return [...new Set(this.#all.flatMap((platform) => platform.keys()))];
  }

  keysOwning(object: Ref): string[] {
    return this.#all.flatMap((platform) => platform.keysOwning(object));
  }

  holding(key: string): Holding {
    return this.#platformOf(key)?.holding(key) ?? 'nothing';
  }

  cluster(key: string): HostedCluster | undefined {
    return this.#platformOf(key)?.cluster(key);
  }

  attach(key: string, scope: ClusterScope): ClusterHandle {
    const platform = this.#platformOf(key);
    if (!platform) throw new Error(`there is no hosted cluster ${key}`);
    return platform.attach(key, scope);
  }

  stop(): void {
    for (const platform of this.#all) platform.stop();
  }

  /** Two platforms can have a cluster of one name. The one that has a Karpenter keeps the name. */
  #platformOf(key: string): Platform | undefined {
    return (
      this.#all.find((platform) => platform.holding(key) !== 'nothing') ??
      this.#all.find((platform) => orBlocked(() => platform.cluster(key)))
    );
  }
}
