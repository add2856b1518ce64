import { isScalar, parseDocument } from 'yaml';
import * as z from 'zod';
import { Additions, type File, type Unit, type UserData } from '../contracts/userdata.ts';
import { base64 } from '../util/schemas.ts';
import { checked, checkYamlSize, UserDataError } from './errors.ts';
import { DETECTED, writeParts, type Part } from './mime.ts';
import { STAMP_HEADER } from './stamp.ts';

/** This is cloud-init's merge rule. Without it, a later part's `write_files` and `runcmd` replace earlier ones. */
const APPEND = 'list(append)+dict(no_replace,recurse_list)+str()';
const UNIT_FOLDER = '/etc/systemd/system';
const JINJA = /^\s*## *template: *jinja[ \t]*\r?\n/i;
const CLOUD_CONFIG = /^\s*#cloud-config\s/i;

const TextFile = z.object({
  path: z.string(),
  content: z.string(),
  encoding: z.literal('text/plain').optional(),
  append: z.literal(false).optional(),
});

/** Where a file's content stands in a part. */
interface Place {
  part: Part;
  content: string;
  start: number;
  end: number;
  /** The indentation of the keys of the file's entry. */
  indent: number;
}

/** Parts are never parsed and written again: a jinja template need not be YAML until it is rendered. */
export class CloudInit implements UserData {
  readonly format = 'cloud-init';
  readonly #parts: Part[];

  constructor(parts: Part[]) {
    this.#parts = parts;
  }

  /** The additions go into a part of their own, which is not a jinja template, so nothing in them is evaluated. */
  add(additions: Additions): CloudInit {
    const { files = [], units = [] } = checked('additions', Additions, additions);
    if (files.length + units.length === 0) return this;
    const written = [...files, ...units.flatMap(unitFiles)].map(({ path, content, mode }) => ({
      path,
      permissions: mode.toString(8).padStart(4, '0'),
      encoding: 'b64',
      content: base64(content),
    }));
    // Waiting for a unit that is ordered after cloud-init would never end.
    const starts = units
      .filter(({ enabled }) => enabled)
      .map(({ name }) => ['systemctl', 'enable', '--now', '--no-block', name]);
    const config = {
      merge_how: APPEND,
      write_files: written.length > 0 ? written : undefined,
      runcmd: units.length > 0 ? [['systemctl', 'daemon-reload'], ...starts] : undefined,
    };
    const body = `#cloud-config\n${JSON.stringify(config)}\n`;
    return new CloudInit([...this.#parts, { type: 'text/cloud-config', headers: {}, body }]);
  }

  file(path: string): { content: string; isTemplate: boolean } | undefined {
    const place = this.#find(path);
    return place && { content: place.content, isTemplate: isTemplate(place.part) };
  }

  rewrite(path: string, content: string): CloudInit {
    const place = this.#find(path);
    if (!place) throw new UserDataError(`the userdata does not write ${path} as text`);
    const { part, start, end, indent } = place;
    // A literal block escapes nothing, so jinja in the content stays as it is.
    const lines = content.replace(/\n$/, '').replace(/^(?=.)/gm, ' '.repeat(indent + 2));
    const block = `|2${content.endsWith('\n') ? '' : '-'}\n${lines}\n`;
    const body = part.body.slice(0, start) + block + part.body.slice(end);
    return new CloudInit(this.#parts.map((other) => (other === part ? { ...part, body } : other)));
  }

  text(): string {
    const [only, ...others] = this.#parts;
    return only?.type === DETECTED && others.length === 0 ? only.body : writeParts(this.#parts);
  }

  stamped(stamp: string): string {
    return withStamp(stamp, writeParts(this.#parts));
  }

  /** Compresses each part separately, because a node class takes only text, which a gzip of the whole is not. */
  compressed(stamp: string): string {
    return withStamp(stamp, writeParts(this.#parts, { compress: true }));
  }

  /** Fetched once, since the link will have expired when the machine reboots. cloud-init checks no hash. */
  pointer(stamp: string, url: string): string {
    const include = { type: 'text/x-include-once-url', headers: {}, body: `${new URL(url).href}\n` };
    return withStamp(stamp, writeParts([include]));
  }

  #find(path: string): Place | undefined {
    return this.#parts
      .filter(isCloudConfig)
      .flatMap((part) => placesOf(part, path))
      .at(-1);
  }
}

function withStamp(stamp: string, message: string): string {
  return `${STAMP_HEADER}: ${stamp}\n${message}`;
}

function unitFiles({ name, contents, dropins = [] }: Unit): File[] {
  const path = `${UNIT_FOLDER}/${name}`;
  return [
    ...(contents ? [{ path, content: contents, mode: 0o644 }] : []),
    ...dropins.map((dropin) => ({ path: `${path}.d/${dropin.name}`, content: dropin.contents, mode: 0o644 })),
  ];
}

/** Under the type text/cloud-config, the jinja header is a mere comment. */
function isTemplate({ type, body }: Part): boolean {
  return type !== 'text/cloud-config' && JINJA.test(body);
}

function isCloudConfig({ type, body }: Part): boolean {
  if (type === 'text/cloud-config') return true;
  return [DETECTED, 'text/jinja2'].includes(type) && CLOUD_CONFIG.test(body.replace(JINJA, ''));
}

/** Finds entries by their indentation, and parses only those that mention the path. */
function placesOf(part: Part, path: string): Place[] {
  const { body } = part;
  const list = /^write_files:[ \t]*\r?\n(?:[ \t]*(?:#.*)?\r?\n)*(?=( *)-\s)/m.exec(body);
  if (!list) return [];
  const dash = `${list[1] ?? ''}-`;
  const lineAtMargin = new RegExp(`\\n(?= {0,${dash.length - 1}}[^\\s#])`, 'g');
  const places: Place[] = [];
  let mentions = '';
  for (let start = list.index + list[0].length; body.startsWith(dash, start);) {
    lineAtMargin.lastIndex = start;
    const end = lineAtMargin.test(body) ? lineAtMargin.lastIndex : body.length;
    const entry = body.slice(start, end);
    if (entry.includes(path)) mentions += entry;
    checkYamlSize(`the write_files entries that mention ${path}`, mentions);
    const found = entry.includes(path) ? contentOf(entry, path) : undefined;
    if (found) places.push({ ...found, part, start: start + found.start, end: start + found.end });
    start = end;
  }
  return places;
}

function contentOf(entry: string, path: string): Omit<Place, 'part'> | undefined {
  const document = parseDocument(entry);
  const node = document.getIn([0, 'content'], true);
  const [margin] = /^ *-\s+(?=\w)/.exec(entry) ?? [];
  if (document.errors.length > 0 || !isScalar(node) || !node.range || !margin) return undefined;
  const [file] = z.tuple([TextFile]).safeParse(document.toJS()).data ?? [];
  if (file?.path !== path) return undefined;
  const indent = margin.length - margin.lastIndexOf('\n') - 1;
  return { content: file.content, start: node.range[0], end: node.range[2], indent };
}
