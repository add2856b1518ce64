import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { Program, scratchFolder } from '../../src/sandbox/servers/processes.ts';
import { packagePath } from '../../src/util/package-files.ts';

function start(args, env = {}) {
  const TMPDIR = scratchFolder('tmp');
  const binary = packagePath('dist/autoprovision.js');
  const program = new Program(process.execPath, [binary, 'sandbox', ...args], {
    env: { ...process.env, TMPDIR, ...env },
  });
  onTestFinished(() => program.kill());
  return { program, leftovers: () => readdirSync(TMPDIR) };
}

function processes() {
  const table = execFileSync('ps', ['-A', '-o', 'pid=,ppid='], { encoding: 'utf8' });
  return table
    .trim()
    .split('\n')
    .map((line) => line.trim().split(/\s+/).map(Number));
}

async function interrupt({ program, leftovers }) {
  const children = processes()
    .filter(([, parent]) => parent === program.pid)
    .map(([pid]) => pid);
  expect(children.length).toBeGreaterThan(1);
  process.kill(program.pid, 'SIGINT');
  const { code } = await program.exited;
  expect(processes().filter(([pid]) => children.includes(pid))).toEqual([]);
  expect(leftovers()).toEqual([]);
  return code;
}

test('joins a node, prints commands that work, and leaves nothing behind on Ctrl-C', async () => {
  const sandbox = start([]);
  const { program } = sandbox;
  await program.waitUntil(() => program.logs().includes('Ctrl-C'));
  expect(program.logs()).toMatch(/clusters\/other is Disabled[^]*signed by CN=demo-ca[^]*has joined/);

  const kubectl = /There is a kubectl at (.*)/.exec(program.logs())[1];
  const commands = [...program.logs().matchAll(/^ {2}kubectl (.*)$/gm)].map(([, args]) => args);
  const [fleet, nodes, addPod, addLabel, classes] = commands.map(
    (args) => () =>
      execFileSync('/bin/sh', ['-c', `"$0" ${args} 2>&1`, kubectl], {
        encoding: 'utf8',
        env: { HOME: scratchFolder('home') },
      }),
  );
  expect(fleet()).toContain('Active');
  expect(nodes().match(/Approved,Issued/g)).toHaveLength(2);
  const status = /^ {2}(node .*)$/m.exec(program.logs())[1];
  expect(execFileSync('/bin/sh', ['-c', status], { encoding: 'utf8' })).toMatch(/clusters\/demo +Active/);
  addPod();
  addLabel();
  await expect.poll(() => nodes().match(/Approved,Issued/g), { interval: 300 }).toHaveLength(4);
  await expect.poll(classes, { interval: 300 }).toContain('default');

  expect(await interrupt(sandbox)).toBe(0);
});

test('--once fails if it is interrupted while starting, and leaves nothing behind', async () => {
  const sandbox = start(['--once']);
  const { program } = sandbox;
  await program.waitUntil(() => processes().filter(([, parent]) => parent === program.pid).length > 2);
  expect(await interrupt(sandbox)).toBe(130);
});

test('says what to install when it cannot get its programs', async () => {
  const empty = scratchFolder('empty');
  const { program } = start(['--once'], { PATH: empty, XDG_CACHE_HOME: empty, KUBEBUILDER_ASSETS: '' });
  const { code, stderr } = await program.exited;
  expect(code).toBe(1);
  expect(stderr).toMatch(/^error: the sandbox needs etcd.*install micromamba.*\n$/);
});
