import { expect, test } from 'vitest';
import { nodePool } from '../../src/sandbox/stand-ins/demand.ts';
import { NodePool } from '../../src/karpenter/node-pools.ts';

function revisionOf(fields, generation) {
  const { metadata, spec } = nodePool();
  return NodePool.parse({
    metadata: { ...metadata, uid: 'a', resourceVersion: '1', generation },
    spec: { ...spec, ...fields },
  }).revision;
}

// A new revision brings a trial launch at once, and a ceiling changes the limits with each launch.
test("a pool's revision follows its template, and not its limits", () => {
  expect(revisionOf({ limits: { cpu: 8 } }, 2)).toBe(revisionOf({}, 1));
  expect(revisionOf(nodePool({ arch: 'arm64' }).spec, 2)).not.toBe(revisionOf({}, 1));
});
