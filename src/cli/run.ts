import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { hostname } from 'node:os';
import { setFlagsFromString } from 'node:v8';
import { electOwnership, type Ownership } from '../election/ownership.ts';
import { soleOwnership } from '../election/sole.ts';
import { Fleet } from '../fleet/fleet.ts';
import { registerFleetMetrics } from '../fleet/metrics.ts';
import { UnleashSource, type UnleashOptions } from '../gates/unleash.ts';
import { KubeClient } from '../kube/client/client.ts';
import { loadEndpoint, type KubeconfigChoice } from '../kube/kubeconfig/load.ts';
import type { Clock } from '../util/clock.ts';
import { containTimers } from '../util/contain.ts';
import { log } from '../util/log.ts';
import { hostAndPort, milliseconds, type OperatorFlags } from './flags.ts';
import { checkOperatorFlags } from './operator-settings.ts';
import { serveProbes } from './probes.ts';

export type RunFlags = KubeconfigChoice & OperatorFlags;

export async function run(flags: RunFlags, baseClock: Clock): Promise<void> {
  const clock = containTimers(baseClock);
  // By default V8 lets the heap grow to four times the live data, and keeps that memory while the process idles.
  // The flag is set here because NODE_OPTIONS does not accept it.
  setFlagsFromString('--heap-growing-percent=40');
  log.level = flags.logLevel;
  const gates = checkOperatorFlags(flags);
  const endpoint = loadEndpoint(flags, clock);
  const client = new KubeClient(endpoint, { clock });
  const stopSignal = Promise.race([once(process, 'SIGTERM'), once(process, 'SIGINT')]);

  let ownership: Ownership | undefined;
  await serveProbes(hostAndPort(flags.listen), () =>
    ownership ? fleet.problem : 'the management cluster has not been read yet',
  );
  const unleash = await startUnleash(flags, { clock, onChange: () => fleet.sourcesChanged() });
  const fleet = new Fleet({
    ...gates,
    client,
    unleash,
    namespace: flags.namespace,
    maxRolling: flags.maxRolling,
    maxUpgrading: flags.maxUpgrading,
    timings: {
      deletionTimeoutMs: milliseconds(flags.deletionTimeout),
      settleMs: milliseconds(flags.rotationSettle),
      trialIntervalMs: milliseconds(flags.trialInterval),
      hibernationDeadlineMs: milliseconds(flags.hibernationDeadline),
      outageLimitMs: milliseconds(flags.outageLimit),
    },
  });
  const ownGates = { ...gates.featureSet, ...gates.flag };
  registerFleetMetrics(() => ({ fleet, ownership, unleash, shards: flags.shards, gates: ownGates }));

  if (await Promise.race([fleet.synced().then(() => true), stopSignal.then(() => false)])) {
    const { namespace, shards } = flags;
    const identity = `${hostname()}-${randomUUID().slice(0, 8)}`;
    const onChange = (): void => ownership && fleet.own(ownership);
    // On a connection of their own, Leases do not queue behind the fleet's traffic.
    const leaseClient = new KubeClient(endpoint, { clock });
    ownership = flags.leaderElect
      ? electOwnership({ client: leaseClient, namespace, shards, identity, onChange })
      : soleOwnership(leaseClient, namespace, identity);
    fleet.own(ownership);
    log.info({ clusters: fleet.view.platform.keys().length }, 'started');
    await stopSignal;
  }

  log.info('stopping');
  fleet.stop();
  await ownership?.stop();
  process.exit(0);
}

/** The Unleash client is large, so it is loaded only if a server is configured. */
async function startUnleash(
  { unleashUrl: url, unleashInterval }: RunFlags,
  options: Pick<UnleashOptions, 'clock' | 'onChange'>,
): Promise<UnleashSource | undefined> {
  if (!url) return undefined;
  const { UnleashSource } = await import('../gates/unleash.ts');
  const token = process.env.UNLEASH_API_TOKEN;
  return new UnleashSource({ ...options, url, token, intervalMs: milliseconds(unleashInterval) });
}
