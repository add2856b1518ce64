import { join } from 'node:path';
import { expect, test } from 'vitest';
import * as z from 'zod';
import { Policies } from '../../src/api/policy.ts';
import { PodMonitors, PrometheusRules } from '../../src/install/monitoring.ts';
import { inlineEndpoint } from '../../src/kube/kubeconfig/inline.ts';
import { ConfigMaps, Deployments, manifest } from '../../src/kube/objects/resources.ts';
import { namedClient } from '../../src/sandbox/servers/clients.ts';
import { parseManifests } from '../../src/sandbox/servers/cluster.ts';
import { Command } from '../../src/sandbox/servers/operator.ts';
import { run, scratchFolder } from '../../src/sandbox/servers/processes.ts';
import { condaEnvironment } from '../../src/sandbox/servers/tools.ts';
import { openCrd } from '../../src/sandbox/stand-ins/hypershift/api.ts';
import { useCluster } from '../support/cluster.ts';

const CHART = 'assets/chart';
const bin = await condaEnvironment(['kubernetes-helm=4.2.0']);
const cluster = await useCluster();
const env = { HOME: scratchFolder('helm'), KUBECONFIG: cluster.kubeconfig };

const helm = (args, values = {}) =>
  run(join(bin, 'helm'), [...args, CHART, '--values=-'], { env, stdin: JSON.stringify(values) });
const manifests = async (args) => (await new Command(['manifests', ...args], {}).exited).stdout;
const byName = (yaml) =>
  Object.fromEntries(
    parseManifests(yaml).map((object) => [`${object.kind}/${object.metadata.name}`, object]),
  );

test('the chart passes lint', async () => {
  expect(await helm(['lint', '--strict'], { monitoring: true })).toContain('0 chart(s) failed');
});

const AWKWARD = '--unleash-url=https://flags.example/$(HOME)/{{.Release.Name}}/"a": #b';

test.each([
  ['autoprovision-system', {}, []],
  [
    '123',
    { monitoring: true, image: 'a.example/b:1', args: [AWKWARD] },
    ['--monitoring', '--image=a.example/b:1', AWKWARD],
  ],
])('in namespace %s it renders what `manifests` prints', async (namespace, values, flags) => {
  const printed = byName(await manifests([`--namespace=${namespace}`, ...flags]));
  const { [`Namespace/${namespace}`]: leftToHelm, ...expected } = printed;
  expect(leftToHelm).toBeDefined();
  expect(byName(await helm(['template', `--namespace=${namespace}`], values))).toEqual(expected);
});

test.each([{ monitorng: true }, { args: ['--leader-elect=false'] }, { args: ['--namespace', 'other'] }])(
  'it refuses the values %j',
  async (values) => {
    await expect(helm(['template'], values)).rejects.toThrow('schema');
  },
);

test('it installs a confined operator, upgrades it, and leaves policies when uninstalled', async () => {
  const operator = { namespace: 'scaling', name: 'autoprovision' };
  const pod = {
    nodeSelector: { infra: 'yes' },
    tolerations: [{ operator: 'Exists' }],
    imagePullSecrets: [{ name: 'pull' }],
  };
  await cluster.apply([openCrd(PodMonitors), openCrd(PrometheusRules)]);
  await helm(['install', 'autoprovision', '--namespace=scaling', '--create-namespace'], { monitoring: true });
  expect(await cluster.client.list(PodMonitors, z.unknown())).toHaveLength(2);

  const account = namedClient('test', inlineEndpoint(await cluster.accessAs(operator)));
  const theirs = manifest(ConfigMaps, { namespace: 'default', name: 'theirs' });
  await expect.poll(() => account.apply(theirs).catch(String)).toContain('autoprovision-confinement');
  account.close();

  const proxy = { name: 'HTTPS_PROXY', value: 'http://proxy.example' };
  await helm(['upgrade', 'autoprovision', '--namespace=scaling'], { ...pod, replicas: 3, env: [proxy] });
  expect((await cluster.client.get(Deployments, operator, z.any())).spec).toMatchObject({
    replicas: 3,
    template: {
      spec: {
        ...pod,
        containers: [{ env: [{ name: 'AUTOPROVISION_IMAGE' }, { name: 'UNLEASH_API_TOKEN' }, proxy] }],
      },
    },
  });

  await cluster.apply([manifest(Policies, { name: 'kept' })]);
  await run(join(bin, 'helm'), ['uninstall', 'autoprovision', '--namespace=scaling'], { env });
  expect(await cluster.client.get(Deployments, operator, z.unknown())).toBeUndefined();
  expect(await cluster.client.list(Policies, z.unknown())).toHaveLength(1);
});

test('kubectl applies `manifests` in one go, and a second time changes nothing', async () => {
  const yaml = await manifests(['--monitoring']);
  await cluster.apply([openCrd(PodMonitors), openCrd(PrometheusRules)]);
  const apply = ['apply', '--server-side', '--warnings-as-errors', '-f', '-'];
  expect(await cluster.kubectl(apply, yaml)).toContain('deployment.apps/autoprovision');
  const generations = ['get', '-o', 'jsonpath={..generation}', '-f', '-'];
  const before = await cluster.kubectl(generations, yaml);
  await cluster.kubectl(apply, yaml);
  expect(await cluster.kubectl(generations, yaml)).toBe(before);
});
