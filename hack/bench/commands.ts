import { Command } from '../../src/sandbox/servers/operator.ts';
import { medianOf, timed, type Row } from './results.ts';

/** From the start of the process to its end. */
export function timeCommand(start: () => Command): Promise<number> {
  return medianOf(3, () =>
    timed(async () => {
      const command = start();
      if ((await command.exited).code !== 0) throw command.failure('failed');
    }),
  );
}

export async function commandRows(): Promise<Row[]> {
  const time = (name: string): Promise<number> => timeCommand(() => new Command([name], {}));
  return [
    { measure: '`manifests`', ours: await time('manifests'), unit: 'ms' },
    { measure: '`--help`', ours: await time('--help'), unit: 'ms', target: { atMost: 150 } },
  ];
}
