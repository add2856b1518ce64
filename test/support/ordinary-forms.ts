import { parse } from 'yaml';

/** One YAML document, as editors, templates and tools also save it. */
export function ordinaryForms(text: string): Record<string, string> {
  return {
    CRLF: text.replaceAll('\n', '\r\n'),
    'a BOM': `\uFEFF${text}`,
    'a BOM, CRLF and a first comment': `\uFEFF# saved on Windows\r\n${text.replaceAll('\n', '\r\n')}`,
    'comments and trailing spaces': text.replace(/^(\S.*)$/gm, '# a comment: "with" a quote\n$1  '),
    'empty documents': `---\n# Source: chart/empty.yaml\n---\n${text}---\n...\n`,
    'no last line break': text.trimEnd(),
    JSON: JSON.stringify(parse(text), null, '\t'),
  };
}
