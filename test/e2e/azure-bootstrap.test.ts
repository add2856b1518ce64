// The built bootstrap server against upstream's swagger file and upstream's own Go client.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import Ajv from 'ajv';
import { afterAll, expect, test } from 'vitest';
import * as z from 'zod';
import { ProvisionValues } from '../../src/providers/azure/bootstrap/profile.ts';
import { Command } from '../../src/sandbox/servers/operator.ts';
import { Program, scratchFolder } from '../../src/sandbox/servers/processes.ts';
import { buildGoTools } from '../../src/sandbox/servers/tools.ts';
import { askBootstrapServer, provisionValues } from '../../src/sandbox/stand-ins/azure/request.ts';
import { ARM_TOKEN, filesAfterBoot, serve, serverOptions, startSidecar } from '../support/azure.ts';
import { TOKEN } from '../support/kubeadm-data.ts';
import { upstreamFile } from './karpenter/parity.ts';

const swagger = JSON.parse(upstreamFile('karpenter-azure/nodebootstrapping.swagger.json'));
const [[template, { get: operation }]] = Object.entries(swagger.paths);
const options = serverOptions();
serve(options);
const [{ sidecar, address, url }, tools] = await Promise.all([
  startSidecar(options),
  buildGoTools('azure', { client: '.' }),
]);
afterAll(() => sidecar.kill());

function errorsOf(schema, value) {
  const definitions = JSON.parse(
    JSON.stringify(swagger.definitions).replaceAll('"x-nullable"', '"nullable"'),
  );
  const ajv = new Ajv({ nullable: true, unknownFormats: ['int32', 'double'], logger: false });
  return ajv.validate({ ...schema, definitions }, value) ? [] : ajv.errors;
}

function callWithGoClient(values, cluster = options.clusterName) {
  const args = [address, options.subscription, options.resourceGroup, cluster];
  return new Program(join(tools, 'client'), args, { env: { ARM_TOKEN }, stdin: JSON.stringify(values) })
    .exited;
}

const everything = provisionValues({
  nodeTaints: ['dedicated=batch:NoSchedule'],
  customKubeletConfig: { failSwapOn: false, cpuCfsQuotaPeriod: '100ms', podMaxPids: 1024 },
  customLinuxOSConfig: { swapFileSizeMB: 64, sysctls: { netIpv4TcpkeepaliveIntvl: 30 } },
  gpuProfile: { installGPUDriver: false, driverType: 3 },
  localDNSProfile: { mode: 'Disabled', kubeDNSOverrides: { '.': { maxConcurrent: 5 } } },
});

test("our schema has the swagger file's fields, types, enums and required lists", () => {
  const shapeOf = (node) => {
    const {
      type,
      properties,
      items,
      additionalProperties,
      required,
      enum: words,
    } = swagger.definitions[node.$ref?.split('/').at(-1)] ?? node;
    const fields = Object.entries(properties ?? {}).map(([name, field]) => [name, shapeOf(field)]);
    const element = items || additionalProperties;
    return {
      type,
      fields: Object.fromEntries(fields),
      element: element ? shapeOf(element) : undefined,
      required: required?.toSorted(),
      words: words?.toSorted(),
    };
  };
  expect(shapeOf(z.toJSONSchema(ProvisionValues))).toEqual(shapeOf(swagger.definitions.ProvisionValues));
});

test.each([
  ['a plain request', provisionValues(), 200],
  ['a request with settings', everything, 200],
  ['a setting that is refused', provisionValues({ osType: 1 }), 422],
])('%s and its reply fit the swagger file', async (_, values, expected) => {
  const names = { subscriptionId: 'sub', resourceGroupName: 'demo-Nodes', resourceName: 'demo' };
  const path = template.replace(/\{(\w+)\}/g, (_, name) => names[name]);
  expect(errorsOf(operation.parameters.at(-1).schema, values)).toEqual([]);
  const { status, body } = await askBootstrapServer(`http://${address}${path}`, values);
  expect(status).toBe(expected);
  expect(errorsOf((operation.responses[status] ?? operation.responses.default).schema, body)).toEqual([]);
});

test('a request without a field that the swagger file requires is refused', async () => {
  for (const field of swagger.definitions.ProvisionProfile.required) {
    const values = JSON.parse(JSON.stringify(provisionValues({ [field]: undefined })));
    expect(errorsOf(operation.parameters.at(-1).schema, values)).not.toEqual([]);
    expect(await askBootstrapServer(url, values)).toEqual({
      status: 400,
      body: expect.stringContaining(field),
    });
  }
});

test.each([
  ['a plain request', provisionValues({ nodeTaints: undefined })],
  ['a request with settings', everything],
])("upstream's client accepts the reply to %s", async (_, values) => {
  const { code, stdout, stderr } = await callWithGoClient(values);
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  expect(JSON.parse(stdout)).toEqual((await askBootstrapServer(url, values)).body);
  const files = await filesAfterBoot(JSON.parse(stdout).customData);
  expect(files.get('/run/kubeadm/kubeadm-join-config.yaml')).toContain('karpenter.sh/nodepool=default');
});

test("upstream's client passes on the cause of a refusal", async () => {
  const gpu = await callWithGoClient(provisionValues({ gpuProfile: { installGPUDriver: true } }));
  expect(gpu).toMatchObject({ code: 1, stderr: expect.stringMatching(/422.*gpu\.mode: None/s) });
  const elsewhere = await callWithGoClient(provisionValues(), 'other');
  expect(elsewhere).toMatchObject({ code: 1, stderr: expect.stringMatching(/404.*only path/s) });
});

test.each([
  { hasJoined: true, kubelet: '1.34.3', code: 0, stderr: '' },
  { hasJoined: false, kubelet: '1.34.3', code: 1, stderr: 'kubeadm join did not succeed' },
  { hasJoined: true, kubelet: '1.34.2', code: 1, stderr: 'the kubelet is not the version' },
])('the CSE command exits $code with kubelet $kubelet and join $hasJoined', async (row) => {
  const { customData, cse } = (await askBootstrapServer(url, provisionValues())).body;
  const root = scratchFolder('vm');
  for (const folder of ['bin', 'run/cluster-api', 'etc/autoprovision'])
    mkdirSync(join(root, folder), { recursive: true });
  const program = (name, script) =>
    writeFileSync(join(root, 'bin', name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  // The join ends only while the command waits.
  program('cloud-init', row.hasJoined ? `touch ${root}/run/cluster-api/bootstrap-success.complete` : 'true');
  program('kubelet', `echo Kubernetes v${row.kubelet}`);
  const versionFile = '/etc/autoprovision/kubernetes-version';
  writeFileSync(root + versionFile, (await filesAfterBoot(customData)).get(versionFile));

  const command = cse.replace(/ \/(run|etc)\//g, ` ${root}/$1/`);
  const { exited } = new Program('/bin/sh', ['-c', command], { env: { PATH: `${root}/bin:/usr/bin:/bin` } });
  expect(await exited).toMatchObject({ code: row.code, stderr: expect.stringContaining(row.stderr) });
});

test('it listens on loopback only', async () => {
  const args = ['--listen=:0', '--data=a', '--subscription=a', '--resource-group=a', '--cluster-name=a'];
  const outcome = await new Command(['bootstrap-server', ...args], {}).exited;
  expect(outcome).toMatchObject({ code: 1, stderr: expect.stringContaining('127.0.0.1') });
});

test('its log holds neither the ARM token nor the join token, and SIGTERM ends it cleanly', async () => {
  const headers = { authorization: `Bearer ${ARM_TOKEN}` };
  await askBootstrapServer(`${url}?token=${ARM_TOKEN}`, '', { headers });
  await askBootstrapServer(url, `{"a": ${ARM_TOKEN}`, { headers });
  await askBootstrapServer(url, provisionValues(), { headers });
  expect((await sidecar.stop()).code).toBe(0);
  expect(sidecar.logs()).toMatch(/only path served.*not JSON.*served bootstrap data/s);
  expect([ARM_TOKEN, TOKEN].filter((secret) => sidecar.logs().includes(secret))).toEqual([]);
});
