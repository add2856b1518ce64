// The product as users get it, outside the checkout.
import { execFileSync, spawn } from 'node:child_process';
import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import * as z from 'zod';
import { Autoprovisioner, Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { Policies } from '../../src/api/policy.ts';
import { Deployments, manifest } from '../../src/kube/objects/resources.ts';
import { ROLE_ARN_TEMPLATE, Sandbox } from '../../src/sandbox/sandbox.ts';
import { OPERATOR_ACCOUNT } from '../../src/sandbox/servers/operator.ts';
import { freePort, run, scratchFolder } from '../../src/sandbox/servers/processes.ts';

const lines = (text) => text.split('\n').filter(Boolean);

/** Packing builds dist/ afresh, which other tests are using. */
async function copyOfCheckout() {
  const copy = scratchFolder('checkout');
  const files = await run('git', ['ls-files', '--cached', '--others', '--exclude-standard']);
  for (const file of lines(files)) cpSync(file, join(copy, file));
  return copy;
}

async function packed() {
  const cwd = await copyOfCheckout();
  symlinkSync(resolve('node_modules'), join(cwd, 'node_modules'));
  return join(cwd, lines(await run('npm', ['pack', '--silent'], { cwd })).at(-1));
}

async function gitUrl() {
  const cwd = await copyOfCheckout();
  const identity = [
    '-c',
    'user.name=test',
    '-c',
    'user.email=test@example.com',
    '-c',
    'commit.gpgsign=false',
  ];
  for (const args of [['init'], ['add', '.'], ['commit', '--message=test']])
    await run('git', [...identity, ...args], { cwd });
  return `git+file://${cwd}`;
}

test.each([
  ['npm pack', packed],
  ['a git URL', gitUrl],
])('installed from %s, the sandbox joins a node', async (_source, source) => {
  const cwd = scratchFolder('project');
  writeFileSync(join(cwd, 'package.json'), '{}');
  await run('npm', ['install', '--no-audit', '--no-fund', '--prefer-offline', await source()], { cwd });
  expect(readdirSync(join(cwd, 'node_modules')).filter((name) => !name.startsWith('.'))).toEqual([
    'autoprovision',
  ]);
  const output = await run(join(cwd, 'node_modules/.bin/autoprovision'), ['sandbox', '--once'], { cwd });
  expect(output).toContain('has joined');
  const notices = readFileSync(join(cwd, 'node_modules/autoprovision/dist/THIRD-PARTY-NOTICES.txt'), 'utf8');
  expect(notices).toMatch(/^commander [\d.]+ \(MIT\)\n\n[^]*?Permission is hereby granted/m);
});

test("the image's files make a cluster Active, read-only and not as root", async () => {
  const containerfile = readFileSync('hack/Containerfile', 'utf8');
  const root = mkdtempSync(join(tmpdir(), 'autoprovision-image-'));
  const sandbox = await Sandbox.start();
  onTestFinished(async () => {
    await sandbox.close();
    execFileSync('chmod', ['-R', 'u+w', root]);
    rmSync(root, { recursive: true });
  });
  const [demo, kubeconfig] = await Promise.all([
    sandbox.addHostedCluster({ name: 'demo' }),
    sandbox.install(),
  ]);
  const source = await copyOfCheckout();
  symlinkSync(resolve('node_modules'), join(source, 'node_modules'));
  await run(process.execPath, /^RUN node (\S+) (\S+)/m.exec(containerfile).slice(1), { cwd: source });
  for (const [, from, to] of containerfile.matchAll(/^COPY --from=build \/source\/(\S+) (\S+)$/gm)) {
    cpSync(join(source, from), join(root, 'app', to), { recursive: true });
  }
  cpSync(kubeconfig, join(root, 'kubeconfig'));
  execFileSync('chmod', ['-R', 'a=rX', root]);

  const [, script] = JSON.parse(/^ENTRYPOINT (.*)$/m.exec(containerfile)[1]);
  await expect(run(process.execPath, [join(root, script), 'sandbox'])).rejects.toThrow(
    'not in the container image',
  );
  const [uid, gid] = /^USER (\d+):(\d+)$/m.exec(containerfile).slice(1).map(Number);
  const { spec } = await sandbox.management.client.get(Deployments, OPERATOR_ACCOUNT, z.any());
  const args = [...spec.template.spec.containers[0].args, `--listen=127.0.0.1:${await freePort()}`];
  const operator = spawn(process.execPath, [join(root, script), ...args], {
    // Only root can become another user.
    ...(process.getuid() === 0 && { uid, gid }),
    cwd: join(root, 'app'),
    stdio: ['ignore', 'ignore', 'inherit'],
    env: {
      HOME: root,
      TMPDIR: root,
      KUBECONFIG: join(root, 'kubeconfig'),
      AWS_ENDPOINT_URL: sandbox.cloud.url,
      AWS_EC2_METADATA_DISABLED: 'true',
    },
  });
  onTestFinished(() => void operator.kill('SIGKILL'));

  const policy = { featureGates: { Autoprovision: true }, aws: { roleARN: ROLE_ARN_TEMPLATE } };
  await sandbox.management.apply([manifest(Policies, { name: 'all' }, { spec: policy })]);
  await expect
    .poll(() => sandbox.management.client.get(Autoprovisioners, demo.ref, Autoprovisioner))
    .toMatchObject({ status: { phase: 'Active' } });
  expect(uid).not.toBe(0);
});
