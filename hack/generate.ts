// Writes the files that are generated from the sources. With --check, only names those that are out of date.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { parseArgs } from 'node:util';
import { alertRules } from '../src/install/alerts.ts';
import { chartFiles } from './chart.ts';
import { yamlStream } from '../src/install/yaml.ts';
import type { Manifest } from '../src/kube/objects/resources.ts';
import { packagePath } from '../src/util/package-files.ts';
import { awsCrds } from './crds/karpenter-aws.ts';
import { azureCrds } from './crds/karpenter-azure.ts';
import { unboundedCrds } from './crds/karpenter-unbounded.ts';
import { dashboard } from './dashboard.ts';
import { reference } from './docs/reference.ts';
import { troubleshooting } from './docs/troubleshooting.ts';

/** File contents, by path from the package's root. */
type Files = Record<string, string>;

const generators: (() => Files | Promise<Files>)[] = [
  () => crdFiles('karpenter-aws', awsCrds()),
  () => crdFiles('karpenter-azure', azureCrds()),
  () => crdFiles('karpenter-unbounded', unboundedCrds()),
  () =>
    Object.fromEntries(Object.entries(chartFiles()).map(([name, text]) => [`assets/chart/${name}`, text])),
  () => ({ 'assets/monitoring/alerts.yaml': yamlStream([alertRules()]) }),
  () => ({ 'assets/monitoring/dashboard.json': json(dashboard()) }),
  async () => ({ 'docs/reference.md': await reference() }),
  async () => ({ 'docs/troubleshooting.md': await troubleshooting() }),
];

function json(value: object): string {
  return `${JSON.stringify(value, null, 2)}\n`;
}

function crdFiles(folder: string, crds: Manifest[]): Files {
  return Object.fromEntries(
    crds.map((crd) => [`assets/crds/${folder}/${crd.metadata.name}.json`, json(crd)]),
  );
}

const { values } = parseArgs({ options: { check: { type: 'boolean' } } });
for (const generate of generators) {
  for (const [name, content] of Object.entries(await generate())) {
    const path = packagePath(name);
    if (existsSync(path) && readFileSync(path, 'utf8') === content) continue;
    if (values.check) {
      console.error(`${name} is out of date: run "npm run generate"`);
      process.exitCode = 1;
    } else {
      mkdirSync(dirname(path), { recursive: true });
      writeFileSync(path, content);
      console.log(`wrote ${name}`);
    }
  }
}
