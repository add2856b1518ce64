import { expect, test } from 'vitest';
import { ConditionError } from '../../contracts/condition-error.ts';
import { classStatuses } from './node-classes.ts';

function closedClass(name, message, poolNames = []) {
  const because = new ConditionError('NodeClassNotReady', message);
  return {
    state: { name, launchError: because },
    pools: poolNames.map((poolName) => ({ metadata: { name: poolName } })),
    gate: { launches: 'closed', because, canReplace: false },
  };
}

const classes = (count, make) => Array.from({ length: count }, (_, index) => make(`class-${index}`));

test('ordinary messages are all kept, also for as many classes as are served', () => {
  const statuses = classStatuses(classes(250, (name) => closedClass(name, 'x'.repeat(150), [name])));
  expect(statuses.filter(({ message, nodePools }) => message && nodePools)).toHaveLength(250);
});

test('the longest names and messages that a tenant can choose leave the status small', () => {
  const pools = Array(10).fill('p'.repeat(253));
  const statuses = classStatuses(
    classes(300, (name) => closedClass(name.padEnd(253, 'c'), '€'.repeat(1000), pools)),
  );
  expect(Buffer.byteLength(JSON.stringify(statuses))).toBeLessThan(200 * 1024);
  expect(statuses.filter(({ reason }) => reason === 'NodeClassNotReady')).toHaveLength(300);
});

test('a class that a NodePool uses keeps its message before those that nothing uses', () => {
  const unused = classes(200, (name) => closedClass(name, 'x'.repeat(1000)));
  const statuses = classStatuses([...unused, closedClass('used', 'no subnet matches', ['general'])]);
  expect(statuses.at(-1)).toMatchObject({ message: 'no subnet matches', nodePools: ['general'] });
});
