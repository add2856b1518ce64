// `sandbox --state`, as a user runs it: stopped, killed, and started again elsewhere.
import { once } from 'node:events';
import { copyFileSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { parseInlineKubeconfig } from '../../src/kube/kubeconfig/inline.ts';
import { isTrue } from '../../src/kube/objects/metadata.ts';
import { Sandbox } from '../../src/sandbox/sandbox.ts';
import { Program, run, scratchFolder } from '../../src/sandbox/servers/processes.ts';
import { ensureTools } from '../../src/sandbox/servers/tools.ts';
import { pod } from '../../src/sandbox/stand-ins/demand.ts';
import { packagePath } from '../../src/util/package-files.ts';

const tools = await ensureTools();
const kubectlCache = scratchFolder('kubectl');

function spawnSandbox(...args: string[]) {
  const program = new Program(process.execPath, [packagePath('dist/autoprovision.js'), 'sandbox', ...args]);
  onTestFinished(() => program.kill());
  return program;
}

async function start(...args: string[]) {
  const program = spawnSandbox(...args);
  await program.waitUntil(() => program.logs().includes('Ctrl-C'), 300_000);
  return program;
}

function cluster(kubeconfig: string) {
  const kubectl = (args: string[], stdin?: string) =>
    run(tools.kubectl, [`--kubeconfig=${kubeconfig}`, `--cache-dir=${kubectlCache}`, ...args], { stdin });
  const list = async (kinds: string) => JSON.parse(await kubectl(['get', kinds, '-A', '-o=json'])).items;
  return {
    kubeconfig,
    kubectl,
    list,
    access: () => parseInlineKubeconfig(readFileSync(kubeconfig, 'utf8')),
    uids: async (kinds: string) => (await list(kinds)).map(({ metadata }) => metadata.uid).sort(),
  };
}

function newState() {
  const folder = join(scratchFolder('state'), 'my state');
  const management = cluster(join(folder, 'management/kubeconfig'));
  const demo = cluster(join(folder, 'clusters/clusters.demo/kubeconfig'));
  const objects = async () => ({
    management: await management.uids('hostedclusters,autoprovisioners,autoprovisionpolicies,deployments'),
    demo: await demo.uids('nodes,nodeclaims,ec2nodeclasses,pods'),
  });
  return { folder, management, demo, objects };
}

/** Takes the ports that these clusters had, on the address that they are about to get. */
async function occupy(clusters, host: string) {
  for (const { access } of clusters) {
    const server = createServer((socket) => socket.destroy());
    // The API servers of a killed run take a moment to follow it.
    const listening = () => once(server.listen(Number(new URL(access().server).port), host), 'listening');
    await expect.poll(listening).toBeDefined();
    onTestFinished(() => void server.close());
  }
}

/** One more node shows that the operator, Karpenter and the ignition server all work together again. */
async function expectGrowthWithoutDrift(demo) {
  await demo.kubectl(['create', '--filename=-'], JSON.stringify(pod('more')));
  const states = async () =>
    (await demo.list('nodeclaims')).map(({ status }) =>
      ['Initialized', 'Drifted'].filter((type) => isTrue(status?.conditions ?? [], type)),
    );
  await expect.poll(states).toEqual([['Initialized'], ['Initialized']]);
}

test('stops and starts with its objects, then recovers from a kill on another address and ports', async () => {
  const { folder, management, demo, objects } = newState();
  const firstRun = await start('--state', folder);
  const before = { objects: await objects(), access: demo.access() };
  const copy = cluster(join(scratchFolder('copy'), 'kubeconfig'));
  copyFileSync(demo.kubeconfig, copy.kubeconfig);

  const rival = await spawnSandbox('--state', folder).exited;
  expect(rival).toMatchObject({ code: 1, stderr: expect.stringContaining('another sandbox is using it') });
  expect((await firstRun.stop()).code).toBe(0);

  const secondRun = await start('--state', folder);
  expect(await objects()).toEqual(before.objects);
  await copy.kubectl(['create', 'configmap', 'last-write']);
  await secondRun.kill();

  await occupy([management, demo], '127.0.0.2');
  const thirdRun = await start('--state', folder, '--address=127.0.0.2');
  expect(thirdRun.logs()).toMatch(/Node ip-\S+ is back/);
  const { server, ca, cert } = demo.access();
  expect(new URL(server).hostname).toBe('127.0.0.2');
  expect(new URL(server).port).not.toBe(new URL(before.access.server).port);
  expect(ca).toBe(before.access.ca);
  expect(cert).not.toBe(before.access.cert);
  expect(await objects()).toEqual(before.objects);
  expect(await demo.kubectl(['get', 'configmaps'])).toContain('last-write');
  await expectGrowthWithoutDrift(demo);
});

test('real kubelets come back as the same nodes after a kill, on another address and ports', async () => {
  const { folder, management, demo, objects } = newState();
  const args = ['--state', folder, '--nodes=kubelet'];
  const firstRun = await start(...args);
  const before = await objects();
  const [{ metadata }] = await demo.list('nodes');
  const heartbeat = () =>
    demo.kubectl(['get', 'lease', metadata.name, '-n=kube-node-lease', '-o=jsonpath={.spec.renewTime}']);
  await firstRun.kill();
  const killedAt = Date.now();

  await occupy([management, demo], '127.0.0.3');
  await start(...args, '--address=127.0.0.3');
  await expect.poll(async () => Date.parse(await heartbeat())).toBeGreaterThan(killedAt + 1000);
  const health = () => demo.kubectl(['get', '--raw', `/api/v1/nodes/${metadata.name}/proxy/healthz`]);
  await expect.poll(health).toBe('ok');
  expect(await objects()).toEqual(before);
  expect(await demo.list('csr')).toHaveLength(2);
  await expectGrowthWithoutDrift(demo);
});

test('a hosted cluster that was deleted stays deleted', async () => {
  const state = join(scratchFolder('state'), 'state');
  const firstRun = await Sandbox.start({ state });
  onTestFinished(() => firstRun.close().catch(() => undefined));
  const [gone] = await Promise.all(
    ['gone', 'kept'].map((name) => firstRun.addHostedCluster({ name, guest: false })),
  );
  await gone.delete();
  await expect.poll(() => gone.exists()).toBe(false);
  await firstRun.close();

  const secondRun = await Sandbox.start({ state });
  onTestFinished(() => secondRun.close());
  expect([...secondRun.resumed.keys()]).toEqual(['clusters/kept']);
});

test("refuses a folder that is not a sandbox's, and leaves it alone", async () => {
  const folder = scratchFolder('mine');
  writeFileSync(join(folder, 'notes.txt'), 'mine');
  const { code, stderr } = await spawnSandbox('--state', folder).exited;
  expect(stderr).toBe(`error: cannot keep state in ${folder}: it is not empty, and no sandbox made it\n`);
  expect(code).toBe(1);
  expect(readdirSync(folder)).toEqual(['notes.txt']);
});

test('refuses an address that is not on loopback', async () => {
  const { code, stderr } = await spawnSandbox('--address=not-an-address').exited;
  expect(stderr).toContain('"not-an-address" is not a loopback address');
  expect(code).toBe(1);
});
