export interface Target {
  atMost: number;
  /** Where the limit comes from, unless it is a fixed figure. */
  rule?: string;
}

export interface Row {
  measure: string;
  ours: number;
  unit: 'ms' | 'calls' | 'writes' | 'MiB' | '% of a core';
  /** The same API writes, made by a client that checks nothing, in the same run. */
  floor?: number | undefined;
  /** HyperShift's karpenter-operator. */
  peer?: number | undefined;
  target?: Target | undefined;
}

export function twiceTheFloor(floor: number): Pick<Row, 'floor' | 'target'> {
  return { floor, target: { atMost: 2 * floor, rule: '2x the floor' } };
}

export function median(values: number[]): number {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)] ?? NaN;
}

/** One after the other. */
export async function repeat<T>(runs: number, run: (index: number) => Promise<T>): Promise<T[]> {
  const values: T[] = [];
  for (let index = 0; index < runs; index += 1) values.push(await run(index));
  return values;
}

export async function medianOf(runs: number, run: (index: number) => Promise<number>): Promise<number> {
  return median(await repeat(runs, run));
}

/** A floor's time at whichever concurrency suits the server best. */
export async function atBestConcurrency(run: (concurrency: number) => Promise<number>): Promise<number> {
  return Math.min(await run(16), await run(64));
}

export async function timed(work: () => Promise<unknown>): Promise<number> {
  const startedAt = performance.now();
  await work();
  return performance.now() - startedAt;
}

/** Progress goes to standard error, which leaves standard output to the tables. */
export function note(message: string): void {
  console.error(`[${Math.round(process.uptime())} s] ${message}`);
}

export function rounded(value: number): string {
  return value.toLocaleString('en-US', { maximumSignificantDigits: 3 });
}

function cells({ measure, ours, unit, floor, peer, target }: Row): string[] {
  const amount = (value: number): string => `${rounded(value)}${unit.startsWith('%') ? '' : ' '}${unit}`;
  const againstPeer = (value: number): string => (ours > 0 ? ` (${rounded(value / ours)}x ours)` : '');
  return [
    measure,
    amount(ours),
    floor === undefined ? '' : `${amount(floor)} (ours ${rounded(ours / floor)}x)`,
    peer === undefined ? '' : amount(peer) + againstPeer(peer),
    target ? `${target.rule ?? amount(target.atMost)}: ${ours <= target.atMost ? 'met' : 'MISSED'}` : '',
  ];
}

export function table(rows: Row[]): string {
  return markdownTable(['Measure', 'Ours', 'Floor', 'Peer', 'Target'], rows.map(cells));
}

/** Padded, so that it also reads well in a terminal. */
export function markdownTable(header: string[], body: string[][]): string {
  const widths = header.map((title, column) =>
    Math.max(title.length, ...body.map((row) => row[column]?.length ?? 0)),
  );
  const line = (row: string[]): string =>
    `| ${row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join(' | ')} |`;
  return [header, widths.map((width) => '-'.repeat(width)), ...body].map(line).join('\n');
}
