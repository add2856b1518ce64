import { readFileSync } from 'node:fs';
import {
  Composer,
  isScalar,
  Lexer,
  LineCounter,
  Parser,
  visit,
  type CST,
  type Document,
  type Node,
} from 'yaml';
import { messageOf } from './errors.ts';
import { MAX_DEPTH, TOO_DEEP, withinDepth } from './json.ts';

const OPTIONS = {
  // Both pretty errors and warnings quote the text, which may contain credentials.
  prettyErrors: false,
  logLevel: 'error',
  // kubectl honours merge keys.
  merge: true,
  // The parser's check for duplicate keys takes quadratic time, so `faultsOf` does it instead.
  uniqueKeys: false,
} as const;

/** Resolving aliases takes quadratic time. */
const MAX_ALIASES = 1000;

/** Matches the part of a parser's error message that quotes the input. */
const QUOTATION = /(?<! ): .*|(?<=escape sequence) .*|(?<=^The) !.*(?= tag)/s;

/**
 * The documents of a YAML or JSON stream, without the empty ones.
 * An error is one line, says where, and quotes nothing.
 */
export function readYamlDocuments(text: string): unknown[] {
  const lineCounter = new LineCounter();
  const errorAt = (offset: number, cause: unknown): Error =>
    new Error(`line ${lineCounter.linePos(offset).line}: ${messageOf(cause).replace(QUOTATION, '')}`);

  // A lone carriage return ends a line in YAML, but the parser would read on, as part of a comment too.
  const lines = text.replace(/\r\n?/g, '\n');
  return [...new Composer(OPTIONS).compose(tokensOf(lines, lineCounter))].flatMap((document) => {
    const [syntaxError] = document.errors;
    if (syntaxError) throw errorAt(syntaxError.pos[0], syntaxError);
    const [fault] = faultsOf(document);
    if (fault) throw errorAt(fault.offset, fault.message);
    try {
      // Aliases can nest a document more deeply than its text does.
      const value = withinDepth<unknown>('the document', document.toJS());
      return value === null ? [] : [value];
    } catch (error) {
      // Aliases are resolved only now, and their errors carry no position but the document's.
      throw errorAt(document.range[0], error);
    }
  });
}

/** For text that is one document. Undefined if it is empty. */
export function readYamlDocument(text: string): unknown {
  const documents = readYamlDocuments(text);
  if (documents.length > 1) throw new Error(`expected one YAML document, found ${documents.length}`);
  return documents[0];
}

export function readYamlFile(path: string): unknown {
  return readYamlDocument(utf8(readFileSync(path)));
}

/** Throws for bytes that are not UTF-8. */
export function utf8(bytes: Buffer): string {
  return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
}

/** The library recurses over what it has parsed, so the depth is checked while it parses. */
function* tokensOf(text: string, lineCounter: LineCounter): Generator<CST.Token> {
  const parser = new Parser(lineCounter.addNewLine);
  lineCounter.addNewLine(0);
  for (const lexeme of new Lexer().lex(text)) {
    yield* parser.next(lexeme);
    // The stack also contains the document and the current scalar.
    if (parser.stack.length > MAX_DEPTH + 2) {
      throw new Error(`line ${lineCounter.linePos(parser.offset).line}: the document is ${TOO_DEEP}`);
    }
  }
  yield* parser.end();
}

function faultsOf(document: Document): { offset: number; message: string }[] {
  const faults: { offset: number; message: string }[] = [];
  const report = ({ range }: Node, message: string): unknown =>
    faults.push({ offset: range?.[0] ?? 0, message });
  let aliases = 0;
  visit(document, {
    Alias(_key, alias) {
      aliases += 1;
      if (aliases > MAX_ALIASES) report(alias, `a document may have at most ${MAX_ALIASES} aliases`);
    },
    Map(_key, { items }) {
      const seen = new Set<unknown>();
      for (const key of items.map((pair) => pair.key).filter(isScalar)) {
        if (seen.has(key.value)) report(key, 'Map keys must be unique');
        seen.add(key.value);
      }
    },
  });
  return faults;
}
