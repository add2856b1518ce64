import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

/** The licence and notice files of every package that has code in the bundle. */
export function thirdPartyNotices({ outputs }) {
  const bundled = Object.values(outputs).flatMap(({ inputs }) => Object.keys(inputs));
  const folders = new Set(
    bundled.flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []),
  );
  return [...new Set([...folders].map(noticeOf))].sort().join(`\n${'-'.repeat(80)}\n\n`);
}

function noticeOf(folder) {
  const read = (file) => readFileSync(join(folder, file), 'utf8').trim();
  const { name, version, license = 'see below' } = JSON.parse(read('package.json'));
  const files = readdirSync(folder).filter((file) => /^(licen[cs]e|copying|copyright|notice)/i.test(file));
  const texts = files.length > 0 ? files.map(read) : ['The package ships no licence file.'];
  return `${name} ${version} (${license})\n\n${texts.join('\n\n')}\n`;
}
