import { format, resolveConfig } from 'prettier';
import { packagePath } from '../../src/util/package-files.ts';

export function code(text: string): string {
  return `\`${text}\``;
}

/** Outside code spans, Markdown would take `<name>` for a tag and `$a$` for a formula. */
export function prose(text: string): string {
  return text.replace(/`[^`]*`|[<$*]/g, (match) => (match.startsWith('`') ? match : `\\${match}`));
}

export function table(header: string[], rows: string[][]): string {
  const line = (cells: string[]): string =>
    `| ${cells.map((cell) => cell.replaceAll('|', '\\|')).join(' | ')} |`;
  return [header, header.map(() => '---'), ...rows].map(line).join('\n');
}

export async function page(title: string, blocks: string[]): Promise<string> {
  const notice = '<!-- Generated from the sources by `npm run generate`. Do not edit. -->';
  const style = await resolveConfig(packagePath('package.json'));
  return format([`# ${title}`, notice, ...blocks].join('\n\n'), { ...style, parser: 'markdown' });
}
