import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { dashboard } from '../../hack/dashboard.ts';
import { exportedMetrics } from '../../hack/docs/metrics.ts';
import { ALERTS } from '../../src/install/alerts.ts';
import { run } from '../../src/sandbox/servers/processes.ts';

test('generated files are up to date', async () => {
  await expect(run(process.execPath, ['--import=tsx', 'hack/generate.ts', '--check'])).resolves.toBe('');
});

test('the runbook has a section for each alert, and for no other', () => {
  const sections = readFileSync('docs/operations.md', 'utf8').match(/(?<=^### )Autoprovision\w+$/gm);
  expect(sections).toEqual(ALERTS.map(({ name }) => name));
});

const queries = [
  ...ALERTS.map(({ name, expr }) => [name, expr]),
  ...dashboard().panels.flatMap(({ title, targets }) => targets.map(({ expr }) => [title, expr])),
];
const metrics = await exportedMetrics();

test.each(queries)('%s uses only metrics and labels that are exported', (_name, query) => {
  const names = query.match(/\b(autoprovision|process)_\w+/g).map((name) => name.replace(/_bucket$/, ''));
  expect(metrics.map(({ name }) => name)).toEqual(expect.arrayContaining(names));

  const known = metrics.filter(({ name }) => names.includes(name)).flatMap(({ labelNames }) => labelNames);
  const matched = query.match(/\b\w+(?==~?")/g) ?? [];
  const grouped = (query.match(/(?<=\b(by|on) \()[^)]+/g) ?? []).flatMap((list) => list.split(', '));
  expect([...known, 'le', 'job', 'instance', 'alertname', 'alertstate']).toEqual(
    expect.arrayContaining([...matched, ...grouped]),
  );
});
