import { spawnSync } from 'node:child_process';
import { expect, test, vi } from 'vitest';
import { SteppedClock } from '../../test/support/clock.ts';
import { containTimers } from './contain.ts';
import { log } from './log.ts';

const SCRIPT = `
  import { register } from 'prom-client';
  import { contain, surviveUncaughtErrors } from './src/util/contain.ts';
  const fail = () => { throw new TypeError('hunter2\\n    at hunter2'); };
  surviveUncaughtErrors();
  contain('a handler', fail);
  queueMicrotask(fail);
  Promise.reject('hunter2');
  for (let count = 0; count < 97; count += 1) setTimeout(fail);
  setTimeout(async () => console.log(await register.metrics()), 1);
`;

test('the process outlives uncaught errors, counts all, logs a few, and quotes none', () => {
  const args = ['--import=tsx', '--input-type=module', '--eval', SCRIPT];
  const { status, stdout, stderr } = spawnSync(process.execPath, args, { encoding: 'utf8' });
  expect(status).toBe(0);
  expect(stdout).toContain('autoprovision_uncaught_errors_total 100');
  expect(stderr).not.toContain('hunter2');
  const lines = stderr.split('\n').filter((line) => line.startsWith('{'));
  expect(lines.length).toBeLessThan(30);
  expect(JSON.parse(lines[0])).toMatchObject({
    type: 'TypeError',
    at: expect.arrayContaining([expect.stringMatching(/^contain\.ts:/)]),
  });
});

test('a timer whose callback throws is logged, and goes on', async () => {
  const logged = vi.spyOn(log, 'error').mockReturnValue();
  const stepped = new SteppedClock();
  const clock = containTimers(stepped);
  clock.after(10, () => expect.unreachable());
  clock.every(10, () => expect.unreachable());
  await stepped.advance(20);
  expect(logged).toHaveBeenCalledTimes(3);
});
