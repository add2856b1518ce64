import type { Settings } from '../../api/settings.ts';
import type { Cloud } from '../../contracts/cloud.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import type { CloudScope, Provider } from '../../contracts/provider.ts';
import { backoffAfter } from '../../util/backoff.ts';

interface Entry {
  cloud: Cloud;
  proven: boolean;
  failingSince?: number | undefined;
  nextProbeAt: number;
}

/** One cluster's cloud clients, by the identity that they act as: the one in use, and one on trial. */
export class CloudAccess {
  readonly #scope: CloudScope;
  readonly #entries = new Map<string, Entry>();

  constructor(scope: CloudScope) {
    this.#scope = scope;
  }

  cloud(provider: Provider, cluster: HostedCluster, settings: Settings): Cloud {
    return this.#entry(provider, cluster, settings).cloud;
  }

  /** Throws unless these settings' credentials are known to work. A failing cloud is asked again only with backoff. */
  async prove(provider: Provider, cluster: HostedCluster, settings: Settings): Promise<void> {
    const entry = this.#entry(provider, cluster, settings);
    const { cloud } = entry;
    if (entry.proven && !cloud.failure) return;
    if (cloud.failure && Date.now() < entry.nextProbeAt) throw cloud.failure;
    try {
      await cloud.probe();
      Object.assign(entry, { proven: true, failingSince: undefined });
    } catch (error) {
      entry.failingSince ??= Date.now();
      entry.nextProbeAt = Date.now() + backoffAfter(Date.now() - entry.failingSince) / 2;
      throw error;
    }
  }

  keepOnly(provider: Provider, settings: Settings[]): void {
    const kept = settings.map((each) => provider.identity(each).principal);
    for (const principal of this.#entries.keys()) {
      if (!kept.includes(principal)) this.#entries.delete(principal);
    }
  }

  #entry(provider: Provider, cluster: HostedCluster, settings: Settings): Entry {
    const { principal } = provider.identity(settings);
    const entry = this.#entries.get(principal) ?? {
      cloud: provider.cloud(cluster, settings, this.#scope),
      proven: false,
      nextProbeAt: 0,
    };
    this.#entries.set(principal, entry);
    return entry;
  }
}
