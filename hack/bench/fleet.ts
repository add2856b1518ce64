import { setTimeout as sleep } from 'node:timers/promises';
import pMap from 'p-map';
import { Autoprovisioner, Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { Policies } from '../../src/api/policy.ts';
import { manifest } from '../../src/kube/resources.ts';
import type { Operator } from '../../src/sandbox/operator.ts';
import type { Sandbox } from '../../src/sandbox/sandbox.ts';
import { Observer } from './observe.ts';
import { residentMiB } from './one-cluster.ts';
import { medianOf, timed, type Row } from './results.ts';

const CLUSTERS = 500;
const NAMESPACE = 'fleet';
const ROUNDS = 11;
/** Lets the writes of one round end before the next begins. */
const QUIET_MS = 700;

/** The clusters are real objects on a real API server, and have no guests: these rows are about deciding. */
export async function fleetRows(sandbox: Sandbox, operator: Operator): Promise<Row[]> {
  const { client } = sandbox.management;
  const names = Array.from({ length: CLUSTERS }, (_, index) => `c${index}`);
  const add = (name: string): Promise<unknown> =>
    sandbox.addHostedCluster({ name, namespace: NAMESPACE, labels: { name }, guest: false, workers: false });
  await pMap(names, add, { concurrency: 8 });
  const observer = new Observer(client, {
    resource: Autoprovisioners,
    schema: Autoprovisioner,
    namespace: NAMESPACE,
  });
  await observer.until((cache) => cache.values().filter(({ status }) => status).length === CLUSTERS);

  const setPolicy = (spec: object): Promise<unknown> =>
    client.apply(manifest(Policies, { name: 'fleet' }, { spec: { namespaces: [NAMESPACE], ...spec } }));
  const statusWrites = async (): Promise<number> =>
    (await sandbox.management.writes({ userAgent: 'autoprovision', resource: 'autoprovisioners/status' }))
      .length;
  await sleep(5 * QUIET_MS);

  // No pass starts until every cluster is decided, so the one write marks the end of the decision.
  const last = `c${CLUSTERS - 1}`;
  const writesBefore = await statusWrites();
  const decision = await medianOf(ROUNDS, async (round) => {
    const enabled = round % 2 === 0;
    const ms = await timed(async () => {
      await setPolicy({
        selector: { matchLabels: { name: last } },
        featureGates: { Autoprovision: enabled },
      });
      await observer.until((cache) => cache.get(`${NAMESPACE}/${last}`)?.status?.gate?.enabled === enabled);
    });
    await sleep(QUIET_MS);
    return ms;
  });
  const writes = ((await statusWrites()) - writesBefore) / ROUNDS;

  const suspend = await timed(async () => {
    await setPolicy({ suspend: true });
    await observer.until((cache) => cache.values().every(({ status }) => status?.phase === 'Paused'));
  });
  observer.cache.stop();
  await sleep(5 * QUIET_MS);

  const command = (args: string[], stdin?: string): Promise<number> =>
    medianOf(3, () =>
      timed(async () => {
        const { code, stderr } = await sandbox.cli(args, { stdin });
        if (code !== 0) throw new Error(`${args.join(' ')} failed: ${stderr}`);
      }),
    );
  const change = JSON.stringify(
    manifest(Policies, { name: 'fleet' }, { spec: { featureGates: { Autoprovision: true } } }),
  );
  return [
    { measure: 'A policy change decided for 500 clusters, p50', ours: decision, unit: 'ms', atMost: 100 },
    { measure: 'Status writes when it changes one of them', ours: writes, unit: 'writes', atMost: 1 },
    { measure: 'suspend shown on 500 clusters without guests', ours: suspend, unit: 'ms' },
    {
      measure: 'Resident memory with those, after all of the above',
      ours: await residentMiB(operator),
      unit: 'MiB',
    },
    { measure: 'status on 500 clusters', ours: await command(['status']), unit: 'ms' },
    { measure: 'plan on 500 clusters', ours: await command(['plan', '-f', '-'], change), unit: 'ms' },
    { measure: 'manifests', ours: await command(['manifests']), unit: 'ms' },
    { measure: '--help', ours: await command(['--help']), unit: 'ms', atMost: 150 },
  ];
}
