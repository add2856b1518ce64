import { afterEach, expect, test, vi } from 'vitest';
import { buildProgram } from '../../src/cli/program.ts';
import { parseManifests } from '../../src/sandbox/servers/cluster.ts';

afterEach(() => vi.unstubAllEnvs());

async function manifests(...args) {
  const write = vi.spyOn(process.stdout, 'write').mockReturnValue(true);
  try {
    await buildProgram().parseAsync(['manifests', ...args], { from: 'user' });
    return parseManifests(write.mock.calls.map(([text]) => text).join(''));
  } finally {
    write.mockRestore();
  }
}

async function deployment(...args) {
  const { spec } = (await manifests(...args)).find(({ kind }) => kind === 'Deployment');
  return { ...spec, container: spec.template.spec.containers[0] };
}

test('runs two replicas that listen on all addresses of the pod', async () => {
  expect(await deployment()).toMatchObject({
    replicas: 2,
    container: { args: ['run', '--namespace=autoprovision-system', '--listen=:8080'] },
  });
});

test('passes on flags from the command line and the environment, as text', async () => {
  vi.stubEnv('AUTOPROVISION_SHARDS', '4');
  const { container } = await deployment(
    ...['--namespace=on', '--listen=:9090', '--unleash-url=https://flags.example/$(UNLEASH_API_TOKEN)'],
    ...['--feature-gates=AllAlpha=false', '--feature-gates=Autoprovision=true'],
  );
  expect(container.args).toEqual([
    ...['run', '--namespace=on', '--listen=:9090'],
    ...['--feature-gates=AllAlpha=false', '--feature-gates=Autoprovision=true'],
    ...['--unleash-url=https://flags.example/$$(UNLEASH_API_TOKEN)', '--shards=4'],
  ]);
  expect(container.ports).toEqual([{ name: 'metrics', containerPort: 9090 }]);
});

test("never prints Unleash's token", async () => {
  vi.stubEnv('UNLEASH_API_TOKEN', 'the-token');
  expect(JSON.stringify(await manifests('--unleash-url=https://flags.example'))).not.toContain('the-token');
});

test('never runs two pods without leader election', async () => {
  expect(await deployment('--leader-elect=false')).toMatchObject({
    replicas: 1,
    strategy: { type: 'Recreate' },
  });
});

test('grants nothing by wildcard', async () => {
  const rules = (await manifests()).flatMap((object) => object.rules ?? []);
  expect(rules).not.toEqual([]);
  expect(JSON.stringify(rules)).not.toContain('*');
});

test('--crds-only prints the CRDs, kept from pruning', async () => {
  const annotations = { 'argocd.argoproj.io/sync-options': 'Prune=false,Delete=false' };
  const crd = { kind: 'CustomResourceDefinition', metadata: { annotations } };
  expect(await manifests('--crds-only')).toMatchObject([crd, crd, crd]);
});

test.each([
  [['--feature-gates=Autoprovison=true'], 'Autoprovison'],
  [['--feature-set=Nightly'], 'unknown feature set'],
  [['--shards=2', '--leader-elect=false'], 'needs leader election'],
  [['--shards=257'], 'at most 256'],
  [['--listen=localhost:9090'], 'only a port'],
  [['--listen=:0'], 'only a port'],
  [['--image='], '--image needs a reference'],
])('refuses %j', async (args, message) => {
  await expect(manifests(...args)).rejects.toThrow(message);
});
