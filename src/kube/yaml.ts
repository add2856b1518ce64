import { LineCounter, parseAllDocuments } from 'yaml';
import { messageOf } from './errors.ts';

/** The documents of a YAML or JSON stream, without the empty ones. An error is one line, and says where. */
export function readYamlDocuments(text: string): unknown[] {
  const lineCounter = new LineCounter();
  const errorAt = (offset: number, cause: unknown): Error =>
    new Error(`line ${lineCounter.linePos(offset).line}: ${messageOf(cause)}`, { cause });

  // A lone carriage return ends a line in YAML, but the parser would read on, as part of a comment too.
  const lines = text.replace(/\r\n?/g, '\n');
  // Pretty errors quote the text around the fault, over several lines. kubectl honours merge keys too.
  const documents = parseAllDocuments(lines, { lineCounter, prettyErrors: false, merge: true });
  return documents.flatMap((document) => {
    const [syntaxError] = document.errors;
    if (syntaxError) throw errorAt(syntaxError.pos[0], syntaxError);
    try {
      const value: unknown = document.toJS();
      return value === null ? [] : [value];
    } catch (error) {
      // Aliases are resolved only now, and their errors carry no position but the document's.
      throw errorAt(document.range[0], error);
    }
  });
}
