import { X509Certificate } from 'node:crypto';
import { mkdirSync, readFileSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { scratchFolder } from '../servers/processes.ts';
import { Cloud } from '../stand-ins/aws/cloud.ts';
import { keptIdentity } from './identity.ts';
import { Records } from './records.ts';
import { State } from './state.ts';

test('an identity comes back, and its CA signs as before', async () => {
  const records = new Records(scratchFolder('cluster'));
  const before = await keptIdentity(records, 'demo');
  const after = await keptIdentity(records, 'demo');
  expect(after).toEqual(before);

  const reissued = new X509Certificate((await after.authority.issueServer(['127.0.0.2'])).cert);
  expect(reissued.verify(new X509Certificate(before.authority.cert).publicKey)).toBe(true);
  expect(reissued.checkIP('127.0.0.2')).toBe('127.0.0.2');
});

test('a damaged record is named, and not replaced', async () => {
  const folder = scratchFolder('cluster');
  const path = join(folder, 'authority.json');
  writeFileSync(path, '{"cert":');
  await expect(keptIdentity(new Records(folder), 'demo')).rejects.toThrow(`${path} is damaged`);
  expect(readFileSync(path, 'utf8')).toBe('{"cert":');
});

test('instances come back, and the disk of one that was ending goes', async () => {
  const folder = scratchFolder('state');
  const [before, after] = [new Cloud(), new Cloud()];
  const firstRun = await State.open(folder, 'stand-in');
  firstRun.keepInstances(before);
  const [kept, ending] = [before.launch(), before.launch()];
  for (const { id } of [kept, ending]) firstRun.machines.child(id).write('file', 1);
  before.terminate(ending.id);
  await firstRun.close();

  const secondRun = await State.open(folder, 'stand-in');
  secondRun.keepInstances(after);
  expect([...after.instances.values()]).toEqual([kept, { ...ending, state: 'terminated' }]);
  expect(secondRun.machines.children()).toEqual([kept.id]);
  await secondRun.close();
});

test('a folder keeps its kind of node, and outlives the lock of a killed run', async () => {
  const folder = scratchFolder('state');
  await (await State.open(folder, 'kubelet')).close();
  mkdirSync(join(folder, 'lock'));
  utimesSync(join(folder, 'lock'), 0, 0);
  await expect(State.open(folder, 'stand-in')).rejects.toThrow('was made with --nodes=kubelet');
  await (await State.open(folder, 'kubelet')).close();
});

test('a file is refused as a folder', async () => {
  const file = join(scratchFolder('state'), 'file');
  writeFileSync(file, 'mine');
  await expect(State.open(file, 'stand-in')).rejects.toThrow(`cannot keep state in ${file}`);
  expect(readFileSync(file, 'utf8')).toBe('mine');
});
