import { rmSync, writeFileSync } from 'node:fs';
import fc from 'fast-check';
import { afterAll, beforeEach, expect, test } from 'vitest';
import { parse } from 'yaml';
import { bootstrappingPath, bootstrapServer } from '../../src/providers/azure/bootstrap/server.ts';
import { closeServer, listenOnLoopback } from '../../src/sandbox/servers/loopback.ts';
import { askBootstrapServer, provisionValues } from '../../src/sandbox/stand-ins/azure/request.ts';
import { log } from '../../src/util/log.ts';
import { filesAfterBoot, serve, serverOptions } from '../support/azure.ts';
import { cloudConfig, joinConfiguration, noise, TOKEN } from '../support/kubeadm-data.ts';

log.level = 'silent';
const options = serverOptions();
const server = bootstrapServer(options);
const url = `http://${await listenOnLoopback(server)}${bootstrappingPath(options)}`;
beforeEach(() => serve(options));
afterAll(() => closeServer(server));

const ask = (profile = {}) => askBootstrapServer(url, provisionValues(profile));
const refusal = (status, cause) => ({ status, body: expect.stringContaining(cause) });

async function boot(profile = {}) {
  const { status, body } = await ask(profile);
  expect({ status, body }).toMatchObject({ status: 200 });
  const files = await filesAfterBoot(body.customData);
  const join = parse(files.get('/run/kubeadm/kubeadm-join-config.yaml'), { version: '1.1' });
  const kubelet = JSON.parse(files.get('/etc/kubernetes/patches/kubeletconfiguration-karpenter+merge.json'));
  const labels = join.nodeRegistration.kubeletExtraArgs?.find(({ name }) => name === 'node-labels')?.value;
  return { files, join, kubelet, labels, cse: body.cse };
}

test('registers the node with its labels and both lists of taints', async () => {
  const { join, labels } = await boot({
    customNodeLabels: { team: 'on', 'node.kubernetes.io/instance-type': '010', empty: '' },
    nodeTaints: ['dedicated=no:NoSchedule', 'spot:PreferNoSchedule'],
    nodeInitializationTaints: ['karpenter.sh/unregistered:NoExecute'],
  });
  expect(labels).toBe('empty=,node.kubernetes.io/instance-type=010,team=on');
  expect(join.nodeRegistration.taints.slice(-3)).toEqual([
    { key: 'dedicated', value: 'no', effect: 'NoSchedule' },
    { key: 'spot', effect: 'PreferNoSchedule' },
    { key: 'karpenter.sh/unregistered', effect: 'NoExecute' },
  ]);
  expect(join.discovery.bootstrapToken.token).toBe(TOKEN);
});

test('gives the kubelet each setting', async () => {
  const customKubeletConfig = {
    ...{ cpuManagerPolicy: 'static', cpuCfsQuota: false, cpuCfsQuotaPeriod: '50ms', failSwapOn: false },
    ...{
      imageGcHighThreshold: 70,
      imageGcLowThreshold: 0,
      topologyManagerPolicy: 'restricted',
      podMaxPids: -1,
    },
    ...{ allowedUnsafeSysctls: ['net.*', 'kernel.msg*'], containerLogMaxSizeMB: 50, containerLogMaxFiles: 5 },
    seccompDefault: 'RuntimeDefault',
  };
  expect((await boot({ maxPods: 30, customKubeletConfig })).kubelet).toEqual({
    ...{ maxPods: 30, cpuManagerPolicy: 'static', kubeReserved: { cpu: '100m' }, cpuCFSQuota: false },
    ...{ cpuCFSQuotaPeriod: '50ms', featureGates: { CustomCPUCFSQuotaPeriod: true }, failSwapOn: false },
    ...{
      imageGCHighThresholdPercent: 70,
      imageGCLowThresholdPercent: 0,
      topologyManagerPolicy: 'restricted',
    },
    ...{
      allowedUnsafeSysctls: ['net.*', 'kernel.msg*'],
      containerLogMaxSize: '50Mi',
      containerLogMaxFiles: 5,
    },
    ...{ podPidsLimit: -1, seccompDefault: true },
  });
  expect((await boot()).kubelet).toEqual({ maxPods: 250 });
  const lone = await boot({ customKubeletConfig: { imageGcHighThreshold: 60 } });
  expect(lone.kubelet.imageGCLowThresholdPercent).toBe(59);
});

test('applies the OS settings before the kubelet starts', async () => {
  const { files } = await boot({
    customKubeletConfig: { failSwapOn: false },
    customLinuxOSConfig: {
      sysctls: { vmSwappiness: 0, netNetfilterNfConntrackMax: 131072, netIpv4TcpTwReuse: true },
      transparentHugePageDefrag: 'defer+madvise',
      swapFileSizeMB: 512,
    },
  });
  expect(files.get('/etc/sysctl.d/99-zz-autoprovision.conf')).toBe(
    'net.netfilter.nf_conntrack_max = 131072\nvm.swappiness = 0\nnet.ipv4.tcp_tw_reuse = 1\n',
  );
  expect(files.get('/etc/autoprovision/os.sh')).toMatch(
    /modprobe.*sysctl -p.*defer\+madvise >.*-l 512M.*swapon/s,
  );
  expect(files.get('/etc/systemd/system/kubelet.service.d/90-autoprovision-os.conf')).toContain('Requires=');
  expect([...(await boot()).files.keys()].filter((path) => path.includes('systemd'))).toEqual([]);
});

test('a label or taint arrives as it was sent or is refused, and never reaches the command', async () => {
  const { cse } = await boot();
  const piece = fc.constantFrom(...'aZ09-_.,=:\'" \n#$`', '{{ 7 }}', '$(id)', 'null', 'yes', '1e3');
  const texts = fc.array(piece, { minLength: 1, maxLength: 3 }).map((pieces) => pieces.join(''));
  const statuses = new Set();
  const arrives = fc.asyncProperty(texts, async (value) => {
    const profile = { customNodeLabels: { k: value }, nodeTaints: [`k=${value}:NoSchedule`] };
    const { status } = await ask(profile);
    statuses.add(status);
    if (status !== 200) return;
    const node = await boot(profile);
    expect([node.labels, node.cse]).toEqual([`k=${value}`, cse]);
    expect(node.join.nodeRegistration.taints).toContainEqual({ key: 'k', value, effect: 'NoSchedule' });
  });
  await fc.assert(arrives, { seed: 1, numRuns: 150 });
  expect(statuses).toEqual(new Set([200, 422]));
});

test.each([
  [{ vmSize: undefined }, 400, 'provisionProfile.vmSize'],
  [{ maxPods: '30' }, 400, 'provisionProfile.maxPods'],
  [{ customKubeletConfig: { later: 1 } }, 400, '"later"'],
  [{ osType: 1 }, 422, 'osType'],
  [{ osSku: 3 }, 422, 'osSku'],
  [{ enableFIPS: true }, 422, 'no FIPS image'],
  [{ gpuProfile: { installGPUDriver: true, driverType: 3 } }, 422, 'gpu.mode: None'],
  [{ artifactStreamingProfile: { enabled: true } }, 422, 'artifactStreaming.enabled: false'],
  [{ localDNSProfile: { mode: 'Required' } }, 422, 'localDNS.mode'],
  [{ customNodeLabels: { 'node-role.kubernetes.io/a': '' } }, 422, 'node-role.kubernetes.io/a'],
  [{ customNodeLabels: { team: 'a b' } }, 422, 'labels.team'],
  [{ nodeInitializationTaints: ['a:Never'] }, 422, 'nodeInitializationTaints'],
  [{ customKubeletConfig: { cpuCfsQuotaPeriod: '2s' } }, 422, 'cpuCfsQuotaPeriod'],
  [
    { customKubeletConfig: { imageGcHighThreshold: 50, imageGcLowThreshold: 50 } },
    422,
    'imageGcLowThreshold',
  ],
  [{ customKubeletConfig: { allowedUnsafeSysctls: ['a b'] } }, 422, 'allowedUnsafeSysctls'],
  [{ customLinuxOSConfig: { swapFileSizeMB: 1 } }, 422, 'failSwapOn'],
  [{ customLinuxOSConfig: { transparentHugePageEnabled: 'never; true' } }, 422, 'transparentHugePageEnabled'],
  [{ customLinuxOSConfig: { sysctls: { netIpv4IpLocalPortRange: '1 2\na=b' } } }, 422, 'LocalPortRange'],
  [{ orchestratorVersion: '1.34.4' }, 409, 'kubelet 1.34.3'],
])('refuses %j', async (profile, status, cause) => {
  expect(await ask(profile)).toEqual(refusal(status, cause));
});

test("refuses what is not Karpenter's request", async () => {
  const values = provisionValues();
  expect(await askBootstrapServer(url.replace('/demo/', '/other/'), values)).toEqual(refusal(404, '/demo/'));
  expect(await askBootstrapServer(url, values, { method: 'POST' })).toEqual(refusal(405, 'GET'));
  const headers = { 'content-type': 'text/plain' };
  expect(await askBootstrapServer(url, values, { headers })).toEqual(refusal(415, 'application/json'));
  expect(await askBootstrapServer(url, '')).toEqual(refusal(400, 'not JSON'));
  expect(await askBootstrapServer(url, 'null')).toEqual(refusal(400, 'expected object'));
  expect(await askBootstrapServer(url, ' '.repeat(2_000_000))).toEqual(refusal(413, '131072 bytes'));
  expect((await askBootstrapServer(url.toLowerCase(), values)).status).toBe(200);
});

test('follows its file', async () => {
  const token = 'zzzzzz.0123456789abcdef';
  serve(options, { userData: cloudConfig().replace(TOKEN, token) });
  expect((await boot()).join.discovery.bootstrapToken.token).toBe(token);
  serve(options, { refusal: 'the kubelet is too old' });
  expect(await ask()).toEqual(refusal(409, 'the kubelet is too old'));
  serve(options, { tokenExpiresAt: Date.now() + 60_000 });
  expect(await ask()).toEqual(refusal(503, 'join token'));
  writeFileSync(options.data, '{');
  expect(await ask()).toEqual(refusal(503, 'not in the form'));
  rmSync(options.data);
  expect(await ask()).toEqual(refusal(503, 'no bootstrap data'));
});

test("compresses data above Azure's limit, and refuses what stays above it", async () => {
  const filler = 'the same line\n'.repeat(6000);
  serve(options, { userData: cloudConfig(joinConfiguration(), filler.trim()) });
  expect(Buffer.from((await ask()).body.customData, 'base64').length).toBeLessThan(65_536);
  expect((await boot()).files.get('/etc/filler')).toBe(filler);
  serve(options, { userData: cloudConfig(joinConfiguration(), noise(70_000)) });
  expect(await ask()).toEqual(refusal(422, '65535'));
});
