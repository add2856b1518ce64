import { readFileSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { Policies } from '../../src/api/policy.ts';
import { ALERTS } from '../../src/install/alerts.ts';
import { manifest } from '../../src/kube/objects/resources.ts';
import { ROLE_ARN_TEMPLATE } from '../../src/sandbox/sandbox.ts';
import { freePort, Program, run, scratchFolder } from '../../src/sandbox/servers/processes.ts';
import { condaEnvironment } from '../../src/sandbox/servers/tools.ts';
import { nodePool, pod } from '../../src/sandbox/stand-ins/demand.ts';
import { ensurePromtool } from '../support/promtool.ts';
import { useSandbox } from '../support/sandbox.ts';

const bin = await condaEnvironment(['prometheus=2.34.0']);
const folder = scratchFolder('prometheus');
const promtoolPath = await ensurePromtool();
const promtool = (args, stdin?) => run(promtoolPath, args, { stdin });

function write(name, content) {
  writeFileSync(join(folder, name), JSON.stringify(content));
  return join(folder, name);
}

/** Has promtool evaluate `expr` after three hours of `series`. A number stands for a constant. */
function evaluate(series, expr, samples) {
  const input_series = Object.entries(series).map(([name, values]) => ({
    series: name,
    values: typeof values === 'number' ? `${values}+0x180` : values,
  }));
  const tests = [
    { interval: '1m', input_series, promql_expr_test: [{ expr, eval_time: '3h', exp_samples: samples }] },
  ];
  const file = write('test.json', { rule_files: [resolve('assets/monitoring/alerts.yaml')], tests });
  return promtool(['test', 'rules', file]);
}

const of = (metric, labels = '') => `autoprovision_cluster_${metric}{hosted_cluster="a/b",${labels}}`;
const inPhase = (phase) => ({ [of('phase', `phase="${phase}"`)]: 1 });
const failing = (reason) => ({ [of('condition_failing', `reason="${reason}"`)]: 1 });
const held = (...counts) =>
  Object.fromEntries(counts.map((count, pod) => [`autoprovision_shards_held{pod="${pod}"}`, count]));
const tokenHours = (left) => ({ [of('stalled_token_expiry_timestamp_seconds')]: (3 + left) * 3600 });
const calls = (ok, error) => ({
  'autoprovision_cloud_calls_total{action="a",result="ok"}': `0+${ok}x180`,
  'autoprovision_cloud_calls_total{action="a",result="error"}': `0+${error}x180`,
});
const notReady = { [of('ready')]: 0 };
const unjoined = (values) => ({ [of('oldest_unjoined_machine_seconds')]: values });
/** Machines that Karpenter replaces after 15 minutes each. */
const rounds = (count) => Array(count).fill('0+60x14').join(' ');
const classesFailing = (values) => ({ [of('node_classes_failing')]: values });

const CASES = {
  AutoprovisionDown: { fires: [{}, held(0, 0)], quiet: [held(1, 0), held('1+0x177 0+0x2')] },
  AutoprovisionShardUnowned: {
    fires: [{ ...held(2, 1), autoprovision_shards: 4 }],
    quiet: [
      { ...held(2, 2), autoprovision_shards: 4 },
      { ...held(0, 0), autoprovision_shards: 1 },
    ],
  },
  AutoprovisionTokenExpiring: {
    fires: [{ ...tokenHours(1), ...inPhase('Active') }],
    quiet: [
      { ...tokenHours(5), ...inPhase('Active') },
      { ...tokenHours(1), ...inPhase('Paused') },
    ],
  },
  AutoprovisionCSRPending: {
    fires: [{ [of('oldest_pending_csr_seconds')]: '0+0x165 60+60x14' }],
    quiet: [{ [of('oldest_pending_csr_seconds')]: 20 }],
  },
  AutoprovisionMachinesNotJoining: {
    fires: [
      unjoined(`0+0x160 ${rounds(1)} 0+60x4`),
      // The class closed over two hours ago, and the operator has restarted since.
      { ...unjoined(`${rounds(3)} 0+0x135`), ...classesFailing('_x45 1+0x60 stale _x3 1+0x70') },
    ],
    quiet: [
      unjoined(Array(19).fill('0+60x9').join(' ')),
      // A guest has faked failed launches, and the cloud shows no machine for them.
      { ...unjoined(0), ...classesFailing(1) },
      // A trial launch joined half an hour ago.
      { ...unjoined(`${rounds(3)} 0+0x135`), ...classesFailing('_x45 1+0x105 stale') },
    ],
  },
  AutoprovisionGateBypassed: {
    fires: [{ [of('condition_failing', 'reason="GateBypassed"')]: '_x180 1' }],
    quiet: [failing('LimitReached')],
  },
  AutoprovisionOverLimit: {
    fires: [failing('OverLimit')],
    quiet: [failing('LimitReached'), { [of('condition_failing', 'reason="OverLimit"')]: '_x150 1+0x30' }],
  },
  AutoprovisionClusterNotReady: {
    fires: [
      { ...notReady, ...inPhase('Pending') },
      // Another replica took the cluster ten minutes ago.
      {
        [of('ready', 'pod="a"')]: '0+0x170 stale',
        [of('ready', 'pod="b"')]: '_x170 0+0x10',
        ...inPhase('Active'),
      },
    ],
    quiet: [
      { [of('ready')]: 1, ...inPhase('Active') },
      { ...notReady, ...inPhase('Disabled') },
      { ...notReady, ...inPhase('Active'), ...failing('PlatformPaused') },
    ],
  },
  AutoprovisionDeletionStuck: {
    fires: [inPhase('Deleting')],
    quiet: [{ [of('phase', 'phase="Deleting"')]: '_x160 1+0x20' }],
  },
  AutoprovisionDrainStuck: { fires: [inPhase('Draining')], quiet: [inPhase('Paused')] },
  AutoprovisionClusterAbandoned: {
    fires: [{ [of('abandoned')]: 1 }],
    // A move that was released in time, and one that is still young.
    quiet: [{ [of('abandoned')]: '_x100 1+0x30 stale' }, { [of('abandoned')]: '_x150 1+0x30' }],
  },
  AutoprovisionMachinesLeft: {
    fires: [{ 'autoprovision_machines_left{hosted_cluster="a/b",machines="i-1"}': 1 }],
    quiet: [{ 'autoprovision_machines_left{hosted_cluster="a/b",machines="i-1"}': '_x100 1+0x30 stale' }],
  },
  AutoprovisionUpgradeHalted: { fires: [failing('UpgradeHalted')], quiet: [failing('UpgradeQueued')] },
  AutoprovisionRolloutHalted: { fires: [failing('RolloutFailed')], quiet: [failing('RolloutQueued')] },
  AutoprovisionPolicyInvalid: {
    fires: [{ 'autoprovision_policy_valid{policy="a"}': 0, 'autoprovision_policy_valid{policy="b"}': 1 }],
    quiet: [{ 'autoprovision_policy_valid{policy="a"}': 1 }],
  },
  AutoprovisionWatchFailing: {
    fires: [{ 'autoprovision_watches_failing{resource="nodes"}': 1 }],
    quiet: [{ 'autoprovision_watches_failing{resource="nodes"}': 0 }],
  },
  AutoprovisionCloudCallsFailing: { fires: [calls(1, 3)], quiet: [calls(3, 1), calls(0, 0)] },
  AutoprovisionUnleashSilent: {
    fires: [{ autoprovision_unleash_silence_seconds: '0+60x180' }],
    quiet: [{ autoprovision_unleash_silence_seconds: 15 }, {}],
  },
};

describe.each(ALERTS)('$name', ({ name }) => {
  const firing = `count(ALERTS{alertname="${name}",alertstate="firing"})`;
  test.each(CASES[name].fires)('fires, case %#', async (series) => {
    expect(await evaluate(series, firing, [{ labels: '{}', value: 1 }])).toContain('SUCCESS');
  });
  test.each(CASES[name].quiet)('stays quiet, case %#', async (series) => {
    expect(await evaluate(series, firing, [])).toContain('SUCCESS');
  });
});

test('AutoprovisionMachinesNotJoining never pauses while machines are replaced, or when their class closes', async () => {
  const series = { ...unjoined(`${rounds(6)} 0+0x90`), ...classesFailing('_x90 1+0x90') };
  const firing = 'ALERTS{alertname="AutoprovisionMachinesNotJoining",alertstate="firing"}';
  const minutes = `sum(count_over_time(${firing}[160m30s]))`;
  expect(await evaluate(series, minutes, [{ labels: '{}', value: 161 }])).toContain('SUCCESS');
});

test("the manual's vCPU query adds our nodes, and leaves an unknown count unknown", async () => {
  const [query] = /(?<=```promql\n)[^`]*hypershift_cluster_vcpus[^`]*/.exec(
    readFileSync('docs/operations.md', 'utf8'),
  );
  const series = {
    'hypershift_cluster_vcpus{namespace="a",name="both"}': 8,
    'hypershift_cluster_vcpus{namespace="a",name="theirs"}': 4,
    'hypershift_cluster_vcpus{namespace="a",name="unknown"}': -1,
    'autoprovision_cluster_vcpus{hosted_cluster="a/both",pod="old"}': 16,
    'autoprovision_cluster_vcpus{hosted_cluster="a/both",pod="new"}': 16,
    'autoprovision_cluster_vcpus{hosted_cluster="a/unknown"}': 2,
  };
  const totals = Object.entries({ both: 24, theirs: 4, unknown: -1 }).map(([name, value]) => ({
    labels: `{hosted_cluster="a/${name}"}`,
    value,
  }));
  expect(await evaluate(series, query, totals)).toContain('SUCCESS');
});

const sandbox = await useSandbox();

test('every query of the dashboard finds data in a Prometheus that scrapes the operator', async () => {
  const silentUnleash = `--unleash-url=http://127.0.0.1:${await freePort()}/api`;
  const [demo, operator] = await Promise.all([
    sandbox.addHostedCluster({ name: 'demo' }),
    sandbox.startOperator({ args: [silentUnleash] }),
    sandbox.addHostedCluster({ name: 'starting', guest: false }),
  ]);
  const address = `127.0.0.1:${await freePort()}`;
  const config = write('prometheus.json', {
    global: { scrape_interval: '1s' },
    scrape_configs: [{ job_name: 'operator', static_configs: [{ targets: [new URL(operator.url).host] }] }],
  });
  const prometheus = new Program(
    join(bin, 'prometheus'),
    [`--config.file=${config}`, `--web.listen-address=${address}`],
    { cwd: folder },
  );
  onTestFinished(() => prometheus.kill());
  await prometheus.waitUntil(async () => (await fetch(`http://${address}/-/ready`)).ok);

  const spec = {
    featureGates: { Autoprovision: true },
    aws: { roleARN: ROLE_ARN_TEMPLATE },
    limits: { nodes: 5 },
  };
  await sandbox.management.apply([manifest(Policies, { name: 'all' }, { spec })]);
  await expect.poll(() => operator.metrics()).toContain('phase="Active"');
  await demo.guest.apply([nodePool(), pod('web')]);

  const { panels } = JSON.parse(readFileSync('assets/monitoring/dashboard.json', 'utf8'));
  const withoutData = async () => {
    const empty = [];
    for (const { expr } of panels.flatMap(({ targets }) => targets)) {
      const query = expr.replaceAll('$cluster', '.*').replaceAll('$__rate_interval', '5m');
      const answer = await (
        await fetch(`http://${address}/api/v1/query?${new URLSearchParams({ query })}`)
      ).json();
      if (!answer.data?.result.length) empty.push(`${query} ${answer.error ?? ''}`);
    }
    return empty;
  };
  await expect.poll(withoutData).toEqual([]);
  await expect(promtool(['check', 'metrics'], await operator.metrics())).resolves.toBe('');
});
