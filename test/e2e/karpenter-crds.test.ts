// Holds our Karpenter CRDs to upstream's: the same shape, and the same answers from a real API server.
import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import { beforeAll, describe, expect, test } from 'vitest';
import { hasCode } from '../../src/kube/errors.ts';
import { packagePath } from '../../src/kube/package-files.ts';
import { pathOf, resourceOf } from '../../src/kube/resources.ts';
import { useCluster } from '../support/cluster.ts';
import { KINDS } from './karpenter/crd-cases.ts';
import { upstreamCrds } from './karpenter/upstream.ts';

const pairs = upstreamCrds().map((upstream) => {
  const { name } = upstream.metadata;
  const ours = JSON.parse(readFileSync(packagePath(`assets/crds/karpenter-aws/${name}.json`), 'utf8'));
  return { name, kind: ours.spec.names.kind, ours, upstream };
});
const [ourCluster, upstreamCluster] = await Promise.all([useCluster(), useCluster()]);
const clusters = { ours: ourCluster, upstream: upstreamCluster };
const SIDES = ['ours', 'upstream'];

beforeAll(() => Promise.all(SIDES.map((side) => clusters[side].apply(pairs.map((pair) => pair[side])))));

/** Each node of a CRD's schema by its path, without its children. */
function fieldsOf(crd) {
  const fields = {};
  const visit = (path, { properties = {}, items, additionalProperties, ...own }) => {
    // Upstream puts limits for strings on a list, where the API server ignores them.
    fields[path] = own.type === 'array' ? { ...own, pattern: undefined, maxLength: undefined } : own;
    for (const [name, child] of Object.entries(properties)) visit(`${path}.${name}`, child);
    if (items) visit(`${path}[]`, items);
    if (additionalProperties) visit(`${path}{}`, additionalProperties);
  };
  visit('', crd.spec.versions[0].schema.openAPIV3Schema);
  return fields;
}

/** All but the wording: descriptions, and how a pattern or rule is written. */
function shapeOf(crd) {
  const fields = Object.entries(fieldsOf(crd)).map(([path, field]) => [
    path,
    {
      ...field,
      description: undefined,
      pattern: Boolean(field.pattern),
      'x-kubernetes-validations': Boolean(field['x-kubernetes-validations']),
      required: field.required?.toSorted(),
      enum: field.enum?.toSorted(),
    },
  ]);
  const versions = crd.spec.versions.map((version) => ({ ...version, schema: undefined }));
  return { ...crd.spec, versions, fields: Object.fromEntries(fields) };
}

function withValue(object, path, value) {
  const copy = JSON.parse(JSON.stringify(object));
  const steps = path.split('.');
  let parent = copy;
  for (const [index, step] of steps.slice(0, -1).entries()) {
    parent = parent[step] ??= steps[index + 1] === '0' ? [] : {};
  }
  parent[steps.at(-1)] = value;
  return copy;
}

/** Strings that either pattern matches, and the same with one slip of the hand. */
function stringsNear(patterns) {
  const matching = fc.oneof(...patterns.map((pattern) => fc.stringMatching(pattern)));
  const typed = fc.constantFrom('', ...'0159aZhmsiGT.-_/%+@,: ');
  const slipped = fc.tuple(matching, fc.nat(), fc.nat(1), typed).map(([text, position, removed, added]) => {
    const at = position % (text.length + 1);
    return text.slice(0, at) + added + text.slice(at + removed);
  });
  return fc.oneof(matching, slipped);
}

describe.each(pairs)('$name', ({ kind, ours, upstream }) => {
  const refusals = { ours: [], upstream: [] };

  async function answer(side, method, path, object) {
    try {
      const { spec, status } = await clusters[side].client.request(method, `${path}?dryRun=All`, object);
      return { accepted: true, spec, status };
    } catch (error) {
      if (!hasCode(error, 422)) throw error;
      refusals[side].push(error.message);
      return { accepted: false };
    }
  }

  async function expectAnswers(rows, send) {
    for (const [path, accepted, refused] of rows) {
      for (const value of [...accepted, ...refused]) {
        const [our, their] = await Promise.all(SIDES.map((side) => send(side, path, value)));
        const label = `${path} = ${JSON.stringify(value)}`;
        expect.soft(their.accepted, `upstream, ${label}`).toBe(accepted.includes(value));
        expect.soft(our, label).toEqual(their);
      }
    }
  }

  test('has the same names, fields, types, defaults, enums, bounds, columns and subresources', () => {
    expect(shapeOf(ours)).toEqual(shapeOf(upstream));
  });

  test('has patterns that match the same strings', () => {
    const theirs = fieldsOf(upstream);
    for (const [path, { pattern }] of Object.entries(fieldsOf(ours)).filter(([, field]) => field.pattern)) {
      const patterns = [new RegExp(pattern), new RegExp(theirs[path].pattern)];
      const agree = (text) => patterns[0].test(text) === patterns[1].test(text);
      const { counterexample } = fc.check(fc.property(stringsNear(patterns), agree), {
        seed: 1,
        numRuns: 2000,
      });
      expect(counterexample, path).toBeNull();
    }
  });

  const tables = Object.entries(KINDS).filter(([, { base }]) => base.kind === kind);
  test.each(tables)('accepts, defaults and refuses the same objects: %s', async (name, table) => {
    const base = { ...table.base, metadata: { name: name.toLowerCase() } };
    const resource = resourceOf(base);
    await expectAnswers(table.create, (side, path, value) =>
      answer(side, 'POST', pathOf(resource), withValue(base, path, value)),
    );

    const stored = {};
    for (const side of SIDES)
      stored[side] = { ...(await clusters[side].client.create(base)), status: base.status };
    const put = (subresource) => (side, path, value) =>
      answer(side, 'PUT', pathOf(resource, base.metadata, subresource), withValue(stored[side], path, value));
    await expectAnswers(table.update, put());
    await expectAnswers(table.status, put('status'));
  });

  test.each(SIDES)('those objects broke every rule and pattern of %s', (side) => {
    const checks = Object.values(fieldsOf({ ours, upstream }[side])).flatMap((field) => [
      ...(field['x-kubernetes-validations'] ?? []).map((rule) => rule.message),
      ...(field.pattern ? [`should match '${field.pattern}'`] : []),
    ]);
    expect(checks.filter((check) => !refusals[side].some((refusal) => refusal.includes(check)))).toEqual([]);
  });
});

test('every well-known AWS label of upstream is usable, and no other', () => {
  const labelsOf = (crd) => new Set(JSON.stringify(crd).match(/karpenter\.k8s\.aws\/[a-z0-9-]+/g));
  for (const { ours, upstream } of pairs) expect(labelsOf(ours)).toEqual(labelsOf(upstream));
});

test('volume sizes agree for every number', () => {
  const { ours, upstream } = pairs.find(({ kind }) => kind === 'EC2NodeClass');
  const [our, their] = [ours, upstream].map(
    (crd) => new RegExp(fieldsOf(crd)['.spec.blockDeviceMappings[].ebs.volumeSize'].pattern),
  );
  const sizes = Array.from({ length: 70_000 }, (_, size) =>
    ['G', 'Gi', 'T', 'Ti'].map((unit) => size + unit),
  );
  expect(sizes.flat().filter((size) => our.test(size) !== their.test(size))).toEqual([]);
});
