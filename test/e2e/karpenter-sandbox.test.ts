import { dirname } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { Moto } from '../../src/sandbox/real/moto.ts';
import { ensureRealPrograms } from '../../src/sandbox/real/programs.ts';
import { Program, scratchFolder } from '../../src/sandbox/servers/processes.ts';
import { ensureTools } from '../../src/sandbox/servers/tools.ts';
import { Cloud } from '../../src/sandbox/stand-ins/aws/cloud.ts';
import { packagePath } from '../../src/util/package-files.ts';

function sandbox(env = process.env) {
  const program = new Program(
    process.execPath,
    [packagePath('dist/autoprovision.js'), 'sandbox', '--real', '--once'],
    { env },
  );
  onTestFinished(() => program.kill());
  return program.exited;
}

test("sandbox --real joins a node that upstream's Karpenter launched", { timeout: 30 * 60_000 }, async () => {
  const { code, stdout, stderr } = await sandbox();
  expect(code, stderr).toBe(0);
  expect(stdout).toMatch(/ s {2}Karpenter launched i-[^]*has joined/);
});

test('it says what to install when it cannot build Karpenter', async () => {
  const empty = scratchFolder('empty');
  const KUBEBUILDER_ASSETS = dirname((await ensureTools()).etcd);
  const { code, stderr } = await sandbox({ PATH: empty, XDG_CACHE_HOME: empty, KUBEBUILDER_ASSETS });
  expect(code).toBe(1);
  expect(stderr).toContain('needs Go 1.26.6 or later');
});

test('moto serves a group that comes before any subnet, and refuses a token that no role trusts', async () => {
  const cloud = new Cloud();
  cloud.securityGroups.push({ id: 'sg-0123', tags: {} });
  const moto = await Moto.start((await ensureRealPrograms()).python, cloud);
  onTestFinished(() => moto.close());
  const call = async (parameters) => {
    const headers = { authorization: 'AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/ec2/aws4_request' };
    return (await fetch(moto.url, { method: 'POST', headers, body: new URLSearchParams(parameters) })).text();
  };
  expect(await call({ Action: 'DescribeSecurityGroups', 'GroupId.1': 'sg-0123' })).toContain(
    '<groupName>sg-0123<',
  );
  expect(await call({ Action: 'AssumeRoleWithWebIdentity', WebIdentityToken: 'none' })).toContain(
    'InvalidIdentityToken',
  );
});
