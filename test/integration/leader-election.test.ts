// Replicas of the built operator. Each is a user of its own, so that the audit log tells who wrote what.
import { afterEach, expect, onTestFinished, test } from 'vitest';
import * as z from 'zod';
import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { Lease } from '../../src/election/lease.ts';
import { shardOf } from '../../src/election/shards.ts';
import { ClusterRoleBindings, Leases, RoleBindings } from '../../src/kube/objects/resources.ts';
import { Cache } from '../../src/kube/runtime/cache.ts';
import { OPERATOR_ACCOUNT } from '../../src/sandbox/servers/operator.ts';
import { useSandbox } from '../support/sandbox.ts';

const sandbox = await useSandbox({ controllers: false });
const { management } = sandbox;
const { client } = management;
const leaderLease = { namespace: OPERATOR_ACCOUNT.namespace, name: 'autoprovision' };
const names = Array.from({ length: 8 }, (_, index) => `tenant-${index}`);

await sandbox.install();
const subjects = [{ kind: 'Group', name: 'replicas' }];
await client.patch(ClusterRoleBindings, { name: OPERATOR_ACCOUNT.name }, { subjects });
await client.patch(RoleBindings, OPERATOR_ACCOUNT, { subjects });
await Promise.all(names.map((name) => sandbox.addHostedCluster({ name, guest: false })));

const replicas = [];
afterEach(() => Promise.all(replicas.map(({ operator }) => operator.stop())));

async function startReplica(...args) {
  const user = `replica-${replicas.length}`;
  const replica = { user };
  replicas.push(replica);
  const KUBECONFIG = management.kubeconfigFor(await management.accessAsUser(user, ['replicas']));
  replica.operator = await sandbox.startOperator({ args, env: { KUBECONFIG } });
  return replica;
}

function shardsOf({ operator }) {
  const announcement = operator
    .logs()
    .match(/^.*"msg":"holding .*$/gm)
    ?.at(-1);
  return announcement ? JSON.parse(announcement).shards : [];
}

async function leaderAndStandby() {
  const leader = await startReplica();
  await expect.poll(() => shardsOf(leader)).toEqual([0]);
  const standby = await startReplica();
  expect(await writersAfterChange()).toEqual(names.map(() => leader.user));
  return { leader, standby };
}

const provisioners = () => client.list(Autoprovisioners, z.any());
const writesOf = ({ user }) => management.writes({ user });
let enabled = true;

/** Flips every override, which each cluster's owner must answer with a status. */
async function change() {
  await expect.poll(provisioners).toHaveLength(names.length);
  enabled = !enabled;
  const spec = { featureGates: { Autoprovision: enabled } };
  for (const name of names) await client.patch(Autoprovisioners, { namespace: 'clusters', name }, { spec });
}

async function answered() {
  const current = (await provisioners()).filter(
    ({ metadata, status }) => status?.observedGeneration === metadata.generation,
  );
  return current.length;
}

/** For each cluster, every replica that wrote its status in answer to a change. */
async function writersAfterChange() {
  const statusWrites = () => management.writes({ resource: 'autoprovisioners/status' });
  const before = (await statusWrites()).length;
  await change();
  await expect.poll(answered).toBe(names.length);
  const writers = async () => {
    const writes = (await statusWrites()).slice(before);
    return names.map((name) => [...new Set(writes.filter((w) => w.name === name).map((w) => w.user))].join());
  };
  await expect.poll(writers).not.toContain('');
  return writers();
}

test.for([
  ['SIGTERM', 'is handed the Lease', 0, 1],
  ['SIGKILL', 'waits the Lease out', null, 0],
])('after %s, the standby %s and serves every cluster', async ([signal, , code, releases]) => {
  const { leader, standby } = await leaderAndStandby();
  expect(await writesOf(standby)).toEqual([]);

  const holders = [];
  const onChange = (lease) => holders.push(lease?.spec.holderIdentity);
  const watch = new Cache(client, {
    resource: Leases,
    schema: Lease,
    namespace: leaderLease.namespace,
    onChange,
  });
  onTestFinished(() => watch.stop());
  await watch.current();
  process.kill(leader.operator.pid, signal);
  await expect.poll(() => shardsOf(standby)).toEqual([0]);
  expect(await leader.operator.exited).toMatchObject({ code });
  expect(await writersAfterChange()).toEqual(names.map(() => standby.user));
  expect(holders.filter((holder) => holder === '')).toHaveLength(releases);
});

test('a leader that loses its Lease writes nothing until it has it back', async () => {
  const leader = await startReplica();
  expect(await writersAfterChange()).toEqual(names.map(() => leader.user));

  const taken = { holderIdentity: 'someone-else', leaseDurationSeconds: 3600 };
  await client.patch(Leases, leaderLease, { spec: taken });
  await expect.poll(() => shardsOf(leader)).toEqual([]);
  const before = await writesOf(leader);
  await change();
  // Nothing signals a write that does not happen, but a leader would answer before another replica has started.
  await (await startReplica()).operator.stop();
  expect(await answered()).toBe(0);
  expect(await writesOf(leader)).toEqual(before);

  await client.patch(Leases, leaderLease, { spec: { holderIdentity: '', leaseDurationSeconds: 1 } });
  await expect.poll(answered).toBe(names.length);
});

test('each cluster is written by the holder of its shard alone, before and after --shards changes', async () => {
  async function expectDivision(pair, count) {
    await expect.poll(() => pair.map((replica) => shardsOf(replica).length)).toEqual([count / 2, count / 2]);
    const holderOf = (name) =>
      pair.find((replica) => shardsOf(replica).includes(shardOf(`clusters/${name}`, count)));
    const writers = await writersAfterChange();
    expect(writers).toEqual(names.map((name) => holderOf(name).user));
    expect(new Set(writers).size).toBe(2);
  }

  const old = await Promise.all([startReplica('--shards=2'), startReplica('--shards=2')]);
  await expectDivision(old, 2);

  const next = [];
  for (const replica of old) {
    next.push(await startReplica('--shards=4'));
    await replica.operator.stop();
  }
  await expectDivision(next, 4);
  expect(await client.list(Leases, Lease, { namespace: leaderLease.namespace })).toHaveLength(4 + 2);
});
