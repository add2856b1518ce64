import { existsSync } from 'node:fs';
import { connect } from 'node:net';
import { expect, test } from 'vitest';
import { packagePath } from '../../util/package-files.ts';
import { freePort, Program, run } from './processes.ts';

const isListening = (port) =>
  new Promise((resolve) => {
    const socket = connect(port, '127.0.0.1', () => resolve(Boolean(socket.destroy())));
    socket.on('error', () => resolve(false));
  });

test('a failure ends with what the program said', async () => {
  await expect(run('/bin/sh', ['-c', 'echo no luck >&2; exit 3'])).rejects.toThrow('sh failed:\nno luck');
  await expect(run('/no/such/program', [])).rejects.toThrow('ENOENT');
  expect(await run('cat', [], { stdin: 'text' })).toBe('text');
});

test('a program that exits early, or is never ready, is reported and does not linger', async () => {
  await expect(new Program('/bin/sh', ['-c', 'echo bad flag']).waitUntil(() => false)).rejects.toThrow(
    'exited while starting:\nbad flag',
  );
  const slow = new Program('sleep', ['600']);
  await expect(slow.waitUntil(() => false, 100)).rejects.toThrow('was not ready');
  expect(slow.running).toBe(false);
});

test('a process that is killed leaves neither its programs nor its folders', async () => {
  const port = await freePort();
  const server = `require('net').createServer().listen(${port}, '127.0.0.1')`;
  const script = `
    const { Program, scratchFolder } = await import(${JSON.stringify(packagePath('src/sandbox/servers/processes.ts'))});
    console.log(scratchFolder('test'));
    new Program(process.execPath, ['-e', ${JSON.stringify(server)}]);`;
  const parent = new Program(process.execPath, ['--import=tsx', '--input-type=module', '-e', script]);
  await parent.waitUntil(() => isListening(port));
  const folder = parent.logs().split('\n')[0];
  expect(existsSync(folder)).toBe(true);

  await parent.kill();
  await expect.poll(() => isListening(port), { timeout: 10_000 }).toBe(false);
  await expect.poll(() => existsSync(folder), { timeout: 10_000 }).toBe(false);
});
