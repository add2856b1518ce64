import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseManifests } from '../../../src/sandbox/servers/cluster.ts';

/** Upstream's own CRDs for the pinned Karpenter. */
export function upstreamCrds() {
  const root = process.env.UPSTREAM_DIR;
  if (!root) {
    throw new Error(
      "set UPSTREAM_DIR to a folder with upstream's files: karpenter-aws/crds/*.yaml and karpenter-core/crds/nodeoverlays.yaml",
    );
  }
  const aws = join(root, 'karpenter-aws/crds');
  const files = [
    ...readdirSync(aws).map((name) => join(aws, name)),
    join(root, 'karpenter-core/crds/nodeoverlays.yaml'),
  ];
  return files.flatMap((file) => parseManifests(readFileSync(file, 'utf8')));
}
