import { styleText } from 'node:util';
import { stringify } from 'yaml';
import { oneLine } from '../util/text.ts';
import type { ReportFlags } from './flags.ts';

export type Colour = 'green' | 'yellow' | 'red' | 'bold';
export type Cell = string | number | undefined | { text: string; colour: Colour | undefined };

const MAX_TEXT_LENGTH = 5000;

/** A report in the chosen format. Each string in it is made safe for a terminal first. */
export function render<T>(report: T, format: ReportFlags['output'], toLines: (safe: T) => string[]): string {
  const safeText = (_key: string, value: unknown): unknown =>
    typeof value === 'string' ? oneLine(value, MAX_TEXT_LENGTH) : value;
  const json = JSON.stringify(report, safeText, 2);
  if (format === 'json') return `${json}\n`;
  const safe = JSON.parse(json) as T;
  // In YAML 1.1, which Kubernetes' tools read, an unquoted `on` is a boolean.
  return format === 'yaml'
    ? stringify(safe, { version: '1.1', lineWidth: 0 })
    : `${toLines(safe).join('\n')}\n`;
}

export function paint(colour: Colour | undefined, text: string): string {
  const { NO_COLOR, TERM } = process.env;
  const isWanted = process.stdout.isTTY && !NO_COLOR && TERM !== 'dumb';
  return colour && isWanted ? styleText(colour, text, { validateStream: false }) : text;
}

/** Aligned columns. An absent value shows as a dash. */
export function table(headings: string[], rows: Cell[][]): string[] {
  const heading = headings.map((text): Cell => ({ text, colour: 'bold' }));
  const cells = [heading, ...rows].map((row) =>
    row.map((cell) => (typeof cell === 'object' ? cell : { text: String(cell ?? '-'), colour: undefined })),
  );
  const widths = headings.map((_heading, column) =>
    cells.reduce((widest, row) => Math.max(widest, row[column]?.text.length ?? 0), 0),
  );
  return cells.map((row) =>
    row
      .map(
        ({ text, colour }, column) => paint(colour, text) + ' '.repeat((widths[column] ?? 0) - text.length),
      )
      .join('  ')
      .trimEnd(),
  );
}

/** A table in which a row's note has a line of its own, so that the columns fit a terminal. Without rows it is empty. */
export function tableWithNotes(
  headings: string[],
  rows: { cells: Cell[]; note: string | undefined }[],
): string[] {
  if (rows.length === 0) return [];
  const cells = rows.map((row) => row.cells);
  const [heading = '', ...lines] = table(headings, cells);
  const withNote = (line: string, index: number): string[] => {
    const note = rows[index]?.note;
    return note ? [line, `  ${note}`] : [line];
  };
  return [heading, ...lines.flatMap(withNote)];
}

/** Blocks of lines with a blank line between them. Empty blocks are left out. */
export function paragraphs(...blocks: string[][]): string[] {
  return blocks
    .filter((block) => block.length > 0)
    .flatMap((block, index) => (index > 0 ? ['', ...block] : block));
}

export function onOff(enabled: boolean): string {
  return enabled ? 'on' : 'off';
}

export function yesNo(value: boolean): string {
  return value ? 'yes' : 'no';
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

/** In one unit, much as kubectl prints an age. */
export function age(seconds: number): string {
  if (seconds < 120) return `${seconds}s`;
  if (seconds < 2 * 3600) return `${Math.floor(seconds / 60)}m`;
  return `${Math.floor(seconds / 3600)}h`;
}

export function settingText(value: unknown): string {
  if (value === undefined) return '(unset)';
  return typeof value === 'string' ? value : JSON.stringify(value);
}
