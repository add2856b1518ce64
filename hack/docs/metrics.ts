import { readdirSync } from 'node:fs';
import { basename } from 'node:path';
import { pathToFileURL } from 'node:url';
import { register } from 'prom-client';
import * as z from 'zod';
import { packagePath } from '../../src/util/package-files.ts';
import { registerFleetMetrics } from '../../src/fleet/metrics.ts';

const Metric = z.object({
  name: z.string(),
  type: z.string(),
  help: z.string(),
  labelNames: z.array(z.string()),
});

/** Every metric that the operator exports. Each folder of src/ registers its own in a metrics.ts. */
export async function exportedMetrics(): Promise<z.infer<typeof Metric>[]> {
  const sources = readdirSync(packagePath('src'), { recursive: true, encoding: 'utf8' });
  for (const source of sources.filter((path) => basename(path) === 'metrics.ts')) {
    await import(pathToFileURL(packagePath(`src/${source}`)).href);
  }
  registerFleetMetrics(() => {
    throw new Error('no gauge is collected here');
  });
  const metrics = z.array(Metric).parse(register.getMetricsAsArray());
  return metrics.sort((a, b) => (a.name < b.name ? -1 : 1));
}
