import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import * as z from 'zod';
import { ConditionError } from '../contracts/condition-error.ts';
import type { ProviderCrds } from '../contracts/provider.ts';
import { Conditions, isTrue, type WholeObject } from '../kube/objects/metadata.ts';
import { Crds, manifest, type Manifest } from '../kube/objects/resources.ts';
import { readObjects } from '../kube/objects/yaml.ts';
import { digest } from '../util/digest.ts';
import { messageOf } from '../util/errors.ts';
import { memoize } from '../util/memoize.ts';
import { packagePath } from '../util/package-files.ts';

export interface CrdSet {
  crds: Manifest[];
  digest: string;
}

const Versions = z.object({ versions: z.array(z.looseObject({ name: z.string() })) });
const CrdFile = z.object({
  apiVersion: z.literal(Crds.apiVersion),
  kind: z.literal(Crds.kind),
  metadata: z.object({ name: z.string() }),
  spec: Versions.loose(),
});
const CrdStatus = z.object({
  storedVersions: z.array(z.string()).nullish(),
  conditions: Conditions.nullable(),
});

/** The CRDs that ship with the operator. They are parsed once, and all clusters share the result. */
export const builtInCrds = memoize((provider: ProviderCrds): CrdSet => {
  const folder = packagePath(join('assets', 'crds', provider.folder));
  const read = (file: string): unknown => JSON.parse(readFileSync(join(folder, file), 'utf8'));
  return toSet(provider, readdirSync(folder).map(read));
});

/** Each version of a ConfigMap is parsed once for each provider, however many clusters use it. */
const parserFor = memoize((provider: ProviderCrds) =>
  memoize((data: Record<string, string>) => toSet(provider, Object.entries(data).flatMap(readEntry))),
);

/** The CRDs in a ConfigMap's values. Throws with the cause unless they are the ones that the provider expects. */
export function crdsFrom(provider: ProviderCrds, data: Record<string, string>): CrdSet {
  return parserFor(provider)(data);
}

function readEntry([key, text]: [string, string]): unknown[] {
  try {
    return readObjects(text);
  } catch (error) {
    throw new Error(`key ${key}: ${messageOf(error)}`, { cause: error });
  }
}

function toSet(provider: ProviderCrds, documents: unknown[]): CrdSet {
  const files = documents.map((document) => CrdFile.parse(document));
  const names = files.map(({ metadata }) => metadata.name);
  const expected = [...provider.required, ...provider.optional];
  const unexpected = names.find((name, index) => !expected.includes(name) || names.indexOf(name) !== index);
  if (unexpected) throw new Error(`it holds ${unexpected}; expected, once each: ${expected.join(', ')}`);
  const missing = provider.required.find((name) => !names.includes(name));
  if (missing) throw new Error(`it lacks ${missing}`);

  const crds = files
    .sort((a, b) => (a.metadata.name < b.metadata.name ? -1 : 1))
    .map(({ metadata, spec }) => manifest(Crds, metadata, { spec }))
    .map((crd) => provider.adjust?.(crd) ?? crd);
  return { crds, digest: digest(crds) };
}

export function isEstablished(live: WholeObject): boolean {
  return isTrue(CrdStatus.safeParse(live.status).data?.conditions ?? [], 'Established');
}

/** Objects stored in a version that the new CRD lacks could no longer be read. */
export function checkStoredVersions(live: WholeObject, wanted: Manifest): void {
  const versions = Versions.parse(wanted.spec).versions.map(({ name }) => name);
  const lost = CrdStatus.safeParse(live.status).data?.storedVersions?.find(
    (stored) => !versions.includes(stored),
  );
  if (lost === undefined) return;
  const message = `CRD ${live.metadata.name} has storedVersions entry ${lost}, which the CRD to install does not have`;
  throw new ConditionError('CrdUpgradeBlocked', message, { retry: true });
}
