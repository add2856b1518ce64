// The manual names only pages, headings, files and scripts that exist.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };

const pages = ['README.md', 'CHANGELOG.md', ...readdirSync('docs').map((name) => `docs/${name}`)];
const found = (page, pattern) => readFileSync(page, 'utf8').match(pattern) ?? [];

/** As GitHub derives them. */
function anchorsOf(page) {
  return found(page, /(?<=^#+ ).*/gm).map((heading) =>
    heading
      .toLowerCase()
      .replace(/[^-\w ]/g, '')
      .replaceAll(' ', '-'),
  );
}

function leadsSomewhere(page, link) {
  const [file, anchor] = link.split('#');
  const target = file ? join(dirname(page), file) : page;
  return existsSync(target) && (anchor === undefined || anchorsOf(target).includes(anchor));
}

describe.each(pages)('%s', (page) => {
  test('has no broken link', () => {
    const links = found(page, /(?<=\]\()(?!https?:)[^)]+/g);
    expect(links.filter((link) => !leadsSomewhere(page, link))).toEqual([]);
  });

  test('names only files and npm scripts that exist', () => {
    const paths = found(page, /(?<=`)(src|test|hack|assets)\/[-\w./]+(?=`)/g);
    const scripts = found(page, /(?<=npm run )[\w:]+/g);
    expect(paths.filter((path) => !existsSync(path))).toEqual([]);
    expect(Object.keys(manifest.scripts)).toEqual(expect.arrayContaining(scripts));
  });
});
