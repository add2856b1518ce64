// Holds a provider's CRDs to upstream's: the same shape, and the same answers from a real API server.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { beforeAll, describe, expect, test } from 'vitest';
import { hasCode } from '../../../src/kube/client/errors.ts';
import { pathOf, resourceOf } from '../../../src/kube/objects/resources.ts';
import { parseManifests } from '../../../src/sandbox/servers/cluster.ts';
import { packagePath } from '../../../src/util/package-files.ts';
import { useCluster } from '../../support/cluster.ts';
import type { Kind } from './crd-cases.ts';

const SIDES = ['ours', 'upstream'];

export function upstreamFile(path: string): string {
  const root = process.env.UPSTREAM_DIR;
  if (!root) throw new Error(`set UPSTREAM_DIR to a folder with upstream's ${path}`);
  return readFileSync(join(root, path), 'utf8');
}

/** Each of upstream's files, with our CRD of the same name in a folder of assets/crds. */
export function crdPairs(folder: string, upstreamFiles: string[]) {
  return upstreamFiles
    .flatMap((path) => parseManifests(upstreamFile(path)))
    .map((upstream) => {
      const { name } = upstream.metadata;
      const ours = JSON.parse(readFileSync(packagePath(`assets/crds/${folder}/${name}.json`), 'utf8'));
      return { name, kind: ours.spec.names.kind, ours, upstream };
    });
}

/** Each node of a version's schema by its path, without its children. */
export function fieldsOf(crd, version = crd.spec.versions.find(({ storage }) => storage)) {
  const fields = {};
  const visit = (path, { properties = {}, items, additionalProperties, ...own }) => {
    // Upstream puts limits for strings on a list, where the API server ignores them.
    fields[path] = own.type === 'array' ? { ...own, pattern: undefined, maxLength: undefined } : own;
    for (const [name, child] of Object.entries(properties)) visit(`${path}.${name}`, child);
    if (items) visit(`${path}[]`, items);
    if (additionalProperties) visit(`${path}{}`, additionalProperties);
  };
  visit('', version.schema.openAPIV3Schema);
  return fields;
}

/** All but the wording: descriptions, warnings, and how a pattern or rule is written. */
function shapeOf(crd) {
  const shapeOfField = (field) => ({
    ...field,
    description: undefined,
    pattern: Boolean(field.pattern),
    'x-kubernetes-validations': Boolean(field['x-kubernetes-validations']),
    required: field.required?.toSorted(),
    enum: field.enum?.toSorted(),
  });
  const versions = crd.spec.versions.map((version) => ({
    ...version,
    deprecationWarning: Boolean(version.deprecationWarning),
    additionalPrinterColumns: version.additionalPrinterColumns.map((shown) => ({
      ...shown,
      description: undefined,
    })),
    schema: Object.fromEntries(
      Object.entries(fieldsOf(crd, version)).map(([path, field]) => [path, shapeOfField(field)]),
    ),
  }));
  return { ...crd.spec, versions };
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

/** A string on which two of Go's patterns disagree, among those that either matches, with or without one slip. */
function disagreement(sources: string[]) {
  const bare = sources.map((source) => source.replace('(?i)', ''));
  const [first, second] = bare.map(
    (source, index) => new RegExp(source, source === sources[index] ? '' : 'i'),
  );
  const matching = fc.oneof(...bare.map((source) => fc.stringMatching(new RegExp(source))));
  const typed = fc.constantFrom('', ...'0159aZhmsiGT.-_/%+@,: ');
  const slipped = fc.tuple(matching, fc.nat(), fc.nat(1), typed).map(([text, position, removed, added]) => {
    const at = position % (text.length + 1);
    return text.slice(0, at) + added + text.slice(at + removed);
  });
  const agree = fc.property(fc.oneof(matching, slipped), (text) => first.test(text) === second.test(text));
  return fc.check(agree, { seed: 1, numRuns: 1000 }).counterexample;
}

/** `await describeParity(...)` at the top of a test file. The tables must break every rule and pattern. */
export async function describeParity(pairs: ReturnType<typeof crdPairs>, kinds: Record<string, Kind>) {
  const [ourCluster, upstreamCluster] = await Promise.all([useCluster(), useCluster()]);
  const clusters = { ours: ourCluster, upstream: upstreamCluster };
  beforeAll(() => Promise.all(SIDES.map((side) => clusters[side].apply(pairs.map((pair) => pair[side])))));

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
        expect(disagreement([pattern, theirs[path].pattern]), path).toBeNull();
      }
    });

    const tables = Object.entries(kinds).filter(([, { base }]) => base.kind === kind);
    test.each(tables)('accepts, defaults and refuses the same objects: %s', async (name, table) => {
      const namespace = ours.spec.scope === 'Namespaced' ? 'default' : undefined;
      const base = { ...table.base, metadata: { namespace, name: name.toLowerCase() } };
      const resource = resourceOf(base);
      await expectAnswers(table.create, (side, path, value) =>
        answer(side, 'POST', pathOf(resource, { namespace }), withValue(base, path, value)),
      );

      const stored = {};
      for (const side of SIDES)
        stored[side] = { ...(await clusters[side].client.create(base)), status: base.status };
      const put = (subresource) => (side, path, value) =>
        answer(
          side,
          'PUT',
          pathOf(resource, base.metadata, subresource),
          withValue(stored[side], path, value),
        );
      await expectAnswers(table.update, put());
      await expectAnswers(table.status, put('status'));
    });

    test.each(SIDES)('those objects broke every rule and pattern of %s', (side) => {
      const checks = Object.values(fieldsOf({ ours, upstream }[side])).flatMap((field) => [
        ...(field['x-kubernetes-validations'] ?? []).map((rule) => rule.message),
        ...(field.pattern ? [`should match '${field.pattern}'`] : []),
      ]);
      expect(checks.filter((check) => !refusals[side].some((refusal) => refusal.includes(check)))).toEqual(
        [],
      );
    });
  });
}
