import { describe, test, vi } from 'vitest';
import { Lease } from '../../src/election/lease.ts';
import { electOwnership } from '../../src/election/ownership.ts';
import { KubeClient } from '../../src/kube/client/client.ts';
import { inlineEndpoint } from '../../src/kube/kubeconfig/inline.ts';
import { WholeObject } from '../../src/kube/objects/metadata.ts';
import { ConfigMaps, Leases, manifest } from '../../src/kube/objects/resources.ts';
import { log } from '../../src/util/log.ts';
import { useCluster } from '../support/cluster.ts';
import { startRelay } from '../support/relay.ts';

const cluster = await useCluster();
log.level = 'silent';
vi.setConfig({ maxConcurrency: 20 });

const CLUSTERS = Array.from({ length: 60 }, (_, index) => `clusters/tenant-${index}`);
const DUTIES = [...CLUSTERS, 'fleet duties'];
const SHORT_LEASE_SECONDS = 5;
/** Outlasts any test, so whatever happens under it did not wait for an expiry or a renewal. */
const ENDLESS_LEASE_SECONDS = 3600;
const LEDGER = 'autoprovision-leases';
let namespaces = 0;

const dutiesOf = (ownership) =>
  DUTIES.filter((duty) => (duty === 'fleet duties' ? ownership.ownsFleetDuties() : ownership.owns(duty)));

/** Replicas in a namespace of their own. The test fails if two ever own, or work on, the same thing. */
async function startFleet({ expect, onTestFinished }, leaseSeconds?) {
  const namespace = `election-${(namespaces += 1)}`;
  await cluster.ensureNamespace(namespace);
  const replicas = [];
  const overlaps = new Set();
  const fleet = { namespace, leaderLease: { namespace, name: 'autoprovision' } };

  function sample() {
    // `working` is what onChange last announced, which is what an operator would be writing to.
    const claims = replicas.flatMap(({ ownership, working }) => [
      ...new Set([...dutiesOf(ownership), ...working]),
    ]);
    const seen = new Set();
    for (const duty of claims) {
      if (seen.has(duty)) overlaps.add(duty);
      seen.add(duty);
    }
  }
  const sampler = setInterval(sample, 100);
  onTestFinished(async () => {
    clearInterval(sampler);
    for (const { relay } of replicas) relay.mend();
    await Promise.all(replicas.map(({ ownership }) => ownership.stop()));
    for (const { relay } of replicas) relay.close();
    expect([...overlaps]).toEqual([]);
  });

  async function add(shards) {
    const relay = await startRelay(cluster.server);
    const client = new KubeClient(inlineEndpoint({ ...cluster.access, server: relay.url }));
    const replica = { relay, working: [], changes: 0 };
    const onChange = () => {
      replica.working = dutiesOf(replica.ownership);
      replica.changes += 1;
      sample();
    };
    // One identity for all, as processes on one host have.
    replica.ownership = electOwnership({
      client,
      namespace,
      shards,
      identity: 'host',
      onChange,
      leaseSeconds,
    });
    replicas.push(replica);
    return replica;
  }

  /** Waits until the replicas hold this many shards each, in any order, and everything has an owner. */
  async function settled(...sizes) {
    const state = () => ({
      sizes: replicas
        .map(({ ownership }) => ownership.heldShards().length)
        .filter(Boolean)
        .sort(),
      owned: replicas.flatMap(({ working }) => working).length,
    });
    await expect.poll(state).toEqual({ sizes, owned: DUTIES.length });
    sample();
  }
  const leases = () => cluster.client.list(Leases, Lease, { namespace });
  return Object.assign(fleet, { add, settled, leases });
}

async function ledgerOf({ namespace }) {
  const ledger = await cluster.client.get(ConfigMaps, { namespace, name: LEDGER }, WholeObject);
  return Object.keys(ledger?.data ?? {});
}

async function leaderAndStandby(fleet) {
  const leader = await fleet.add(1);
  await fleet.settled(1);
  const standby = await fleet.add(1);
  await fleet.settled(1);
  return { leader, standby };
}

describe.concurrent('an election', () => {
  test('hands over after a clean stop, without waiting for the Lease to expire', async (context) => {
    const fleet = await startFleet(context, ENDLESS_LEASE_SECONDS);
    const { leader, standby } = await leaderAndStandby(fleet);
    const stopped = leader.ownership.stop();
    context.expect(leader.working).toEqual([]);
    await stopped;
    await fleet.settled(1);
    context.expect(standby.working).toEqual(DUTIES);
  });

  test('keeps its leader, with one write every 5 s and none from the standby', async (context) => {
    const fleet = await startFleet(context);
    const { leader, standby } = await leaderAndStandby(fleet);
    const renewals = () => cluster.writes({ namespace: fleet.namespace, resource: 'leases', verb: 'patch' });
    await context.expect.poll(async () => (await renewals()).length, { interval: 500 }).toBeGreaterThan(2);
    // Counted before the Lease is read, so that the holder's own clock bounds them however slow we are.
    const { length } = await renewals();
    const { spec } = await cluster.client.get(Leases, fleet.leaderLease, WholeObject);
    const heldMs = Date.parse(spec.renewTime) - Date.parse(spec.acquireTime);
    context.expect(length).toBeLessThanOrEqual(Math.round(heldMs / 5000));
    context.expect([leader.changes, standby.changes]).toEqual([1, 0]);
    context.expect(await fleet.leases()).toHaveLength(1);
  });

  test('moves the shards of a replica that is cut off, and gives it a share when it is back', async (context) => {
    const fleet = await startFleet(context, SHORT_LEASE_SECONDS);
    const [first, second] = await Promise.all([fleet.add(4), fleet.add(4)]);
    await fleet.settled(2, 2);
    first.relay.cut();
    await fleet.settled(4);
    context.expect(second.working).toEqual(DUTIES);
    await context.expect.poll(fleet.leases).toHaveLength(4 + 1);
    first.relay.mend();
    await fleet.settled(2, 2);
  });

  const edit = (spec) => (lease) => cluster.client.patch(Leases, lease, { spec });
  const tamperings = [
    ['taken', edit({ holderIdentity: 'someone-else' })],
    ['emptied', edit({ holderIdentity: null })],
    ['deleted', (lease) => cluster.client.delete(Leases, lease)],
  ];

  test.for(tamperings)('stops at once when its Lease is %s', async ([, tamper], context) => {
    const fleet = await startFleet(context, ENDLESS_LEASE_SECONDS);
    const { leader } = await leaderAndStandby(fleet);
    await tamper(fleet.leaderLease);
    await context.expect.poll(() => leader.working).toEqual([]);
  });

  test.for(tamperings)('recovers from a Lease that was %s', async ([, tamper], context) => {
    const fleet = await startFleet(context, SHORT_LEASE_SECONDS);
    const { leader } = await leaderAndStandby(fleet);
    await tamper(fleet.leaderLease);
    await context.expect.poll(() => leader.changes).toBeGreaterThan(1);
    await fleet.settled(1);
  });

  test.for(tamperings)('waits for a holder that cannot see its Lease %s', async ([, tamper], context) => {
    const fleet = await startFleet(context, SHORT_LEASE_SECONDS);
    const [first, second] = await Promise.all([fleet.add(2), fleet.add(2)]);
    await fleet.settled(1, 1);
    const [leader, other] = first.ownership.ownsFleetDuties() ? [first, second] : [second, first];
    leader.relay.cut();
    await tamper(fleet.leaderLease);
    await fleet.settled(2);
    context.expect(other.working).toEqual(DUTIES);
  });

  test('starts at once where no Lease has ever been', async (context) => {
    const fleet = await startFleet(context, ENDLESS_LEASE_SECONDS);
    await Promise.all([fleet.add(4), fleet.add(4)]);
    await fleet.settled(2, 2);
  });

  test.for([1, 3])(
    'waits for a holder of %i shards whose deleted Leases it never saw',
    async (shards, context) => {
      const fleet = await startFleet(context, SHORT_LEASE_SECONDS);
      const leader = await fleet.add(shards);
      await fleet.settled(shards);
      leader.relay.cut();
      for (const { metadata } of await fleet.leases()) await cluster.client.delete(Leases, metadata);
      const newcomer = await fleet.add(shards);
      await context.expect.poll(() => newcomer.working).toEqual(DUTIES);
    },
  );

  test('waits for a deleted Lease of another division that it never saw, and then forgets it', async (context) => {
    const fleet = await startFleet(context, SHORT_LEASE_SECONDS);
    const leader = await fleet.add(2);
    await fleet.settled(2);
    const unaware = await fleet.add(2);
    await fleet.settled(1, 1);
    unaware.relay.cut();
    await leader.ownership.stop();
    await cluster.client.delete(Leases, { namespace: fleet.namespace, name: 'autoprovision-shard-1' });
    const successor = await fleet.add(1);
    await context.expect.poll(() => successor.working).toEqual(DUTIES);
    await context.expect.poll(() => ledgerOf(fleet)).toEqual(['autoprovision']);
  });

  test('writes its list of Leases again if that is deleted', async (context) => {
    const fleet = await startFleet(context, SHORT_LEASE_SECONDS);
    await fleet.add(1);
    await fleet.settled(1);
    await cluster.client.delete(ConfigMaps, { namespace: fleet.namespace, name: LEDGER });
    await context.expect.poll(() => ledgerOf(fleet)).toEqual(['autoprovision']);
  });

  async function skewedLease(fleet, year, leaseDurationSeconds) {
    const spec = {
      holderIdentity: 'skewed',
      leaseDurationSeconds,
      renewTime: `${year}-01-01T00:00:00.000000Z`,
    };
    await cluster.client.create(manifest(Leases, fleet.leaderLease, { spec }));
  }

  test('takes a Lease that stands still, though it was renewed in the year 2999', async (context) => {
    const fleet = await startFleet(context, SHORT_LEASE_SECONDS);
    await skewedLease(fleet, 2999, SHORT_LEASE_SECONDS);
    await fleet.add(1);
    await fleet.settled(1);
  });

  test('leaves a Lease that it has only just seen, though it was renewed in the year 2001', async (context) => {
    const fleet = await startFleet(context, SHORT_LEASE_SECONDS);
    await skewedLease(fleet, 2001, ENDLESS_LEASE_SECONDS);
    // With shards, it keeps a Lease of its own, whose renewal shows that it has looked more than once.
    const replica = await fleet.add(2);
    const renewals = () => cluster.writes({ namespace: fleet.namespace, resource: 'leases', verb: 'patch' });
    await context.expect.poll(renewals, { interval: 500 }).not.toEqual([]);
    context.expect(replica.ownership.ownsFleetDuties()).toBe(false);
    context
      .expect((await cluster.client.get(Leases, fleet.leaderLease, Lease)).spec.holderIdentity)
      .toBe('skewed');
  });

  test('spreads shards evenly as replicas come and go', async (context) => {
    const fleet = await startFleet(context, ENDLESS_LEASE_SECONDS);
    const first = await fleet.add(7);
    await fleet.settled(7);
    await fleet.add(7);
    await fleet.settled(3, 4);
    await fleet.add(7);
    await fleet.settled(2, 2, 3);
    await first.ownership.stop();
    await fleet.settled(3, 4);
  });

  test.for([
    [1, 4, [2, 2]],
    [4, 3, [1, 2]],
    [3, 1, [1]],
  ])('rolls from %i to %i shards with no overlap and no expiry', async ([from, to, sizes], context) => {
    const fleet = await startFleet(context, ENDLESS_LEASE_SECONDS);
    const old = await Promise.all([fleet.add(from), fleet.add(from)]);
    await context.expect.poll(() => old.flatMap(({ working }) => working)).toHaveLength(DUTIES.length);
    for (const replica of old) {
      const { relay } = await fleet.add(to);
      // Old and new run side by side.
      await context.expect.poll(() => relay.connections()).toBeGreaterThan(0);
      await replica.ownership.stop();
    }
    await fleet.settled(...sizes);
  });

  test('starts no new division while a replica that is cut off works by the old one', async (context) => {
    const fleet = await startFleet(context, SHORT_LEASE_SECONDS);
    const leader = await fleet.add(2);
    await fleet.settled(2);
    const unaware = await fleet.add(2);
    await fleet.settled(1, 1);
    unaware.relay.cut();
    await leader.ownership.stop();
    const successor = await fleet.add(1);
    await context.expect.poll(() => successor.working).toEqual(DUTIES);
  });
});

test('a process that was frozen past its term owns nothing, before any timer has fired', async (context) => {
  const fleet = await startFleet(context, 2);
  const leader = await fleet.add(1);
  await fleet.settled(1);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1700);
  context.expect(dutiesOf(leader.ownership)).toEqual([]);
  const { changes } = leader;
  await context.expect.poll(() => leader.changes).toBe(changes + 2);
  context.expect(leader.working).toEqual(DUTIES);
});

test.for([0, 1.5, 257, NaN])('refuses %d shards', (shards, { expect }) => {
  const options = { client: cluster.client, namespace: 'default', identity: 'host', onChange: vi.fn() };
  expect(() => electOwnership({ ...options, shards })).toThrow('a whole number from 1 to 256');
});
