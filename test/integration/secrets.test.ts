// Plants a marker in every secret that the operator handles, has the other side quote each, and looks for them.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { afterAll, expect, test } from 'vitest';
import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { GUEST_STATUS } from '../../src/api/names.ts';
import { Policies } from '../../src/api/policy.ts';
import { bearerToken } from '../../src/bootstrap/token.ts';
import { WholeObject } from '../../src/kube/objects/metadata.ts';
import * as kinds from '../../src/kube/objects/resources.ts';
import { NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import { kubeconfigText } from '../../src/sandbox/servers/clients.ts';
import { condition, withConditions } from '../../src/sandbox/stand-ins/loop.ts';
import { base64 } from '../../src/util/schemas.ts';
import { useSandbox } from '../support/sandbox.ts';
import { ON, read, Served, setPolicy } from '../support/served.ts';

const secrets = new Set();
const seen = [];

function marker(name) {
  const text = `MARKER${name}0123456789abcdef`;
  secrets.add(text);
  return text;
}

const unleash = createServer((request, response) =>
  response.writeHead(401).end(JSON.stringify(request.headers)),
);
await once(unleash.listen(0, '127.0.0.1'), 'listening');
afterAll(() => unleash.close());

const sandbox = await useSandbox({ controllers: false });
const management = sandbox.management.client;
const demo = await Served.add(sandbox, { name: 'demo' });
const { tenant, guest } = demo;
const operator = await sandbox.startOperator({
  args: [
    '--log-level=debug',
    '--rotation-settle=300ms',
    `--unleash-url=http://127.0.0.1:${unleash.address().port}/api`,
  ],
  env: { UNLEASH_API_TOKEN: marker('Unleash') },
});
const withKey = (value) => ({ ...ON, karpenter: { env: [{ name: 'API_KEY', value }] } });

/** Keeps what can be seen now, since a status does not last. */
async function look() {
  const classes = await guest.list(NodeClassResource, WholeObject);
  for (const { spec } of classes) secrets.add(bearerToken(spec.userData ?? '') ?? marker('None'));
  const { data } = await read(management, kinds.Secrets, demo.karpenterRef);
  for (const name of ['guest-token', 'cloud-token'])
    secrets.add(Buffer.from(data[name], 'base64').toString());

  const reports = await Promise.all([
    ...[Autoprovisioners, Policies].map(async (kind) =>
      (await management.list(kind, WholeObject)).map(({ status }) => status),
    ),
    ...[management, guest].map((client) => client.list(kinds.Events, WholeObject)),
    read(guest, kinds.ConfigMaps, GUEST_STATUS),
    operator.metrics(),
    sandbox.cli(['status', tenant.key]),
  ]);
  seen.push(JSON.stringify(reports));
}

async function lookOnceStatusHas(text) {
  await expect.poll(async () => JSON.stringify(await demo.status())).toContain(text);
  await look();
}

/** Has an API server refuse the operator's updates, and quote from them. Resolves to the way to stop that. */
async function refuseQuoting(client, { apiVersion, plural }, quotation, { always = false } = {}) {
  // A name of its own, so that its binding cannot take effect on an earlier policy.
  const name = `quoting-${plural}-${always}`;
  const rule = { apiGroups: [apiVersion.split('/')[0]], apiVersions: ['*'], resources: [plural] };
  const spec = {
    matchConstraints: { resourceRules: [{ ...rule, operations: ['UPDATE'] }] },
    validations: [
      {
        expression: always
          ? 'false'
          : `!has(request.dryRun) || !request.dryRun ? ${quotation('object')} == ${quotation('oldObject')} : false`,
        messageExpression: `'quoted: ' + ${quotation('object')}`,
      },
    ],
  };
  await client.apply(kinds.manifest(kinds.AdmissionPolicies, { name }, { spec }));
  const binding = { spec: { policyName: name, validationActions: ['Deny'] } };
  await client.apply(kinds.manifest(kinds.AdmissionPolicyBindings, { name }, binding));
  return () => client.delete(kinds.AdmissionPolicyBindings, { name });
}

async function untilRefused(client, resource, ref) {
  const headers = { 'content-type': 'application/merge-patch+json' };
  const rehearse = () => client.request('PATCH', `${kinds.pathOf(resource, ref)}?dryRun=All`, {}, headers);
  await expect.poll(() => rehearse().catch(({ message }) => message)).toContain('quoted: ');
}

test('a cluster is served, with a secret in its policy and one in a class', async () => {
  await setPolicy(sandbox, 'all', withKey(marker('Variable')));
  await demo.ready();
  await guest.create(
    kinds.manifest(NodeClassResource, { name: 'own' }, { spec: { userData: marker('Own') } }),
  );
  await demo.addNodes(1);
  await look();
});

test('the guest refuses new userdata, and quotes its token', async () => {
  const token = (object) => `${object}.spec.userData.split('Bearer ')[1].split('"')[0]`;
  const relent = await refuseQuoting(guest, NodeClassResource, token);
  await untilRefused(guest, NodeClassResource, { name: 'default' });
  const before = (await demo.nodeClass()).spec.userData;
  await tenant.rotateTokens();
  await lookOnceStatusHas('quoted: (hidden)');
  await relent();
  await expect.poll(async () => (await demo.nodeClass()).spec.userData).not.toBe(before);
  await demo.ready();
  await look();
});

const key = (object) =>
  `${object}.spec.template.spec.containers[0].env.filter(e, e.name == 'API_KEY')[0].value`;

test("the management cluster refuses Karpenter's Deployment, and quotes a variable", async () => {
  const relent = await refuseQuoting(management, kinds.Deployments, key);
  await untilRefused(management, kinds.Deployments, demo.karpenterRef);
  await setPolicy(sandbox, 'all', withKey(marker('Changed')));
  await lookOnceStatusHas('quoted: (hidden)');
  await relent();
  await demo.ready();
});

test("it refuses Karpenter's pods, and quotes a variable", async () => {
  const setRefusal = async (isRefused) => {
    const { conditions } = (await demo.deployment()).status;
    const refusal = condition('ReplicaFailure', isRefused, 'FailedCreate', `quoted: ${marker('Changed')}`);
    const patch = { status: { conditions: withConditions(conditions, [refusal]) } };
    await management.patch(kinds.Deployments, demo.karpenterRef, patch, 'status');
  };
  await setRefusal(true);
  await lookOnceStatusHas('quoted: (hidden)');
  await setRefusal(false);
  await demo.ready();
});

test('it refuses to stop Karpenter, and quotes a variable that was not sent', async () => {
  const relent = await refuseQuoting(management, kinds.Deployments, key, { always: true });
  await untilRefused(management, kinds.Deployments, demo.karpenterRef);
  await demo.override({ suspend: true });
  await lookOnceStatusHas('quoted: (hidden)');
  await relent();
  await demo.inPhase('Paused', 'Suspended');
  await demo.override({});
  await demo.ready();
});

test('STS refuses the web identity token, and quotes it', async () => {
  const { data } = await read(management, kinds.Secrets, demo.karpenterRef);
  const message = `quoted: ${Buffer.from(data['cloud-token'], 'base64').toString()}`;
  sandbox.cloud.fail('AssumeRoleWithWebIdentity', { code: 'InvalidIdentityToken', message });
  await demo.override({ aws: { roleARN: `${tenant.roleARN}-other` } });
  await lookOnceStatusHas('quoted: (hidden)');
  sandbox.cloud.recover();
  await demo.override({});
  await demo.ready();
});

test.each([
  ['token: "TOKEN', 'it is not YAML'],
  ['token: x\n      token:TOKEN: x', 'do not know'],
  ['token: *TOKEN', 'it is not YAML'],
  ['token: TOKEN', 'Unauthorized'],
])('the guest kubeconfig has %j', async (line, cause) => {
  const ref = { namespace: tenant.controlPlaneNamespace, name: 'admin-kubeconfig' };
  const { data } = await read(management, kinds.Secrets, ref);
  const { server, ca, key } = tenant.guest.access;
  secrets.add(key.split('\n')[1]).add(base64(key).slice(64, 128));
  const text = kubeconfigText({ server, ca, token: 'x' }).replace('token: x', line);
  const kubeconfig = base64(text.replace('TOKEN', marker('Kubeconfig')));
  await management.patch(kinds.Secrets, ref, { data: { kubeconfig } });
  await lookOnceStatusHas(cause);
  await management.patch(kinds.Secrets, ref, { data });
  await demo.ready();
});

test('no log, Event, status, metric or command shows any of the secrets', async () => {
  const stdin = JSON.stringify(
    kinds.manifest(Policies, { name: 'all' }, { spec: withKey(marker('Planned')) }),
  );
  const commands = [
    ['status'],
    ['status', tenant.key],
    ['gates', tenant.key],
    ['plan', '-f', '-'],
    ['iam', tenant.key],
    ['release', tenant.key, '--dry-run'],
  ];
  for (const args of commands.flatMap((command) => [command, [...command, '-o', 'json']])) {
    const { stdout, stderr } = await sandbox.cli(args, { stdin });
    expect(stdout, stderr).not.toBe('');
    seen.push(stdout, stderr);
  }
  const env = { UNLEASH_API_TOKEN: marker('Unleash') };
  seen.push((await sandbox.cli(['manifests'], { env })).stdout, operator.logs());

  const visible = seen.join('\n');
  for (const expected of ['approved a CSR', 'API_KEY', '401']) expect(visible).toContain(expected);
  expect(secrets.size).toBeGreaterThan(10);
  const spellings = [...secrets].flatMap((secret) => [secret, base64(secret)]);
  expect([...spellings, 'eyJhbGci'].filter((text) => visible.includes(text))).toEqual([]);
});
