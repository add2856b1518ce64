import type { Settings } from '../../api/settings.ts';
import type { Cloud, PreflightFailure } from '../../contracts/cloud.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import { asConditionError, ConditionError } from '../../contracts/condition-error.ts';
import type { CloudScope, Provider } from '../../contracts/provider.ts';
import { backoffAfter } from '../../util/backoff.ts';
import { digest } from '../../util/digest.ts';

interface Entry {
  cloud: Cloud;
  proven: boolean;
  failingSince?: number | undefined;
  nextProbeAt: number;
  preflight?: { found: PreflightResult; settings: string; at: number };
}

/** A ConditionError says why the cloud could not be asked. */
export type PreflightResult = PreflightFailure | ConditionError | undefined;

/** No watch tells of a change in the cloud. It is asked more often before a start, and while something is wrong. */
const PREFLIGHT_MS = { routine: 60_000, urgent: 2000 };

/** One cluster's cloud clients, one for each identity: the role that is in use, and a new one that is being tried. */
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
    if (cloud.failure && this.#scope.clock.now() < entry.nextProbeAt) throw cloud.failure;
    try {
      await cloud.probe();
      Object.assign(entry, { proven: true, failingSince: undefined });
    } catch (error) {
      const now = this.#scope.clock.now();
      entry.failingSince ??= now;
      entry.nextProbeAt = now + backoffAfter(now - entry.failingSince) / 2;
      throw error;
    }
  }

  /** Checks the set-up in the cloud, unless a recent result will do. Also gives the time of the next check. */
  async preflight(
    provider: Provider,
    cluster: HostedCluster,
    settings: Settings,
    isStarting: boolean,
  ): Promise<{ found: PreflightResult; againAt?: number }> {
    const entry = this.#entry(provider, cluster, settings);
    const { cloud, preflight: latest } = entry;
    if (!cloud.preflight) return { found: undefined };
    // `prove` has just failed, and does the retrying.
    if (cloud.failure instanceof ConditionError) return { found: cloud.failure };

    const { clock } = this.#scope;
    const maxAgeMs = latest?.found || isStarting ? PREFLIGHT_MS.urgent : PREFLIGHT_MS.routine;
    const key = digest(settings);
    const isRecent = latest?.settings === key && clock.now() - latest.at < maxAgeMs;
    entry.preflight = isRecent
      ? latest
      : { found: await cloud.preflight().catch(asConditionError), settings: key, at: clock.now() };
    return { found: entry.preflight.found, againAt: entry.preflight.at + PREFLIGHT_MS.routine };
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
