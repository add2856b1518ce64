export interface Row {
  measure: string;
  ours: number;
  unit: 'ms' | 'calls' | 'writes' | 'MiB';
  /** The same API writes, made by a client that checks nothing, in the same run. */
  floor?: number;
  /** HyperShift's karpenter-operator, measured separately on 2 cores: see docs/performance.md. */
  peer?: number;
  atMost?: number;
}

export function median(values: number[]): number {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)] ?? NaN;
}

export async function medianOf(runs: number, run: (index: number) => Promise<number>): Promise<number> {
  const values: number[] = [];
  for (let index = 0; index < runs; index += 1) values.push(await run(index));
  return median(values);
}

export async function timed(work: () => Promise<unknown>): Promise<number> {
  const startedAt = performance.now();
  await work();
  return performance.now() - startedAt;
}

function rounded(value: number): string {
  return String(Number(value.toPrecision(3)));
}

function cells({ measure, ours, unit, floor, peer, atMost }: Row): string[] {
  const amount = (value: number): string => `${rounded(value)} ${unit}`;
  const againstPeer = (value: number): string => (ours > 0 ? ` (${rounded(value / ours)}x ours)` : '');
  return [
    measure,
    amount(ours),
    floor === undefined ? '' : `${amount(floor)} (ours ${rounded(ours / floor)}x)`,
    peer === undefined ? '' : amount(peer) + againstPeer(peer),
    atMost === undefined ? '' : `${amount(atMost)}: ${ours <= atMost ? 'met' : 'MISSED'}`,
  ];
}

/** A Markdown table, which also reads well in a terminal. */
export function table(rows: Row[]): string {
  const header = ['Measure', 'Ours', 'Floor', 'Peer', 'Target'];
  const body = rows.map(cells);
  const widths = header.map((title, column) =>
    Math.max(title.length, ...body.map((row) => row[column]?.length ?? 0)),
  );
  const line = (row: string[]): string =>
    `| ${row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join(' | ')} |`;
  return [header, widths.map((width) => '-'.repeat(width)), ...body].map(line).join('\n');
}
