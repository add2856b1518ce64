import { once } from 'node:events';
import { InMemStorageProvider, Strategy, Unleash } from 'unleash-client';
import { Operator } from 'unleash-client/lib/strategy/strategy.js';
import * as z from 'zod';
import { sameName } from './registry.ts';

/** What Unleash's strategies can see of a cluster. */
export interface ClusterContext {
  /** Never changes for a cluster; rollouts hash it. */
  id: string;
  name: string;
  namespace: string;
  platform: string;
  region?: string | undefined;
  version?: string | undefined;
  labels: Record<string, string>;
}

/** Unleash writes an empty list as absent, null or empty. */
function listOf<T>(item: z.ZodType<T>): z.ZodType<T[]> {
  return z
    .array(item)
    .nullish()
    .transform((list) => list ?? []);
}

// Only these fields may be a variant's stickiness: if the field is missing, the client picks at random.
const ALWAYS_PRESENT = ['id', 'name', 'namespace', 'platform'];

const Constraint = z.object({
  contextName: z.string(),
  operator: z.enum(Operator),
  inverted: z.boolean().default(false),
  caseInsensitive: z.boolean().optional(),
  values: listOf(z.string()),
  value: z.coerce.string().optional(),
});
const Variant = z.object({
  name: z.string(),
  weight: z.number(),
  stickiness: z.enum(ALWAYS_PRESENT).catch('default'),
  overrides: listOf(z.object({ contextName: z.string(), values: z.array(z.string()) })),
});
const Rule = z.object({
  name: z.string(),
  parameters: z.record(z.string(), z.unknown()).default({}),
  constraints: listOf(Constraint),
  segments: listOf(z.number()),
  variants: listOf(Variant),
});
const Feature = z.object({
  name: z.string(),
  enabled: z.boolean(),
  strategies: listOf(Rule.transform(withoutChance)),
  variants: listOf(Variant),
  dependencies: listOf(
    z.object({ feature: z.string(), enabled: z.boolean().optional(), variants: listOf(z.string()) }),
  ),
});
const Segment = z.object({ id: z.number(), constraints: listOf(Constraint) });
const Listing = z.object({
  features: z.array(z.looseObject({ name: z.string() })).min(1, 'the list is empty'),
  segments: listOf(z.looseObject({ id: z.number() })),
});

/** One flag, first in `features`, and all that it depends on. Empty if the server does not know the flag. */
export interface FlagDefinition {
  features: z.infer<typeof Feature>[];
  segments: z.infer<typeof Segment>[];
}

/** A random rollout would flip a cluster's gate between evaluations, so the cluster's id is hashed instead. */
function withoutChance(rule: z.infer<typeof Rule>): z.infer<typeof Rule> {
  const { name, parameters } = rule;
  if (name === 'gradualRolloutRandom') {
    return { ...rule, name: 'flexibleRollout', parameters: { rollout: parameters.percentage } };
  }
  if (parameters.stickiness !== 'random') return rule;
  return { ...rule, parameters: { ...parameters, stickiness: 'default' } };
}

/** Picks one flag from the server's list. Other teams' flags are not read, so theirs cannot break ours. */
export function pickFlag(answer: unknown, name: string): FlagDefinition {
  const listing = Listing.parse(answer);
  const spellings = listing.features.map((feature) => feature.name).filter((other) => sameName(other, name));
  const chosen = spellings.includes(name) ? name : spellings.sort()[0];
  const read = (wanted: string | undefined): FlagDefinition['features'] =>
    listing.features.filter((feature) => feature.name === wanted).map((feature) => Feature.parse(feature));

  const flag = read(chosen);
  const parents = flag.flatMap((feature) => feature.dependencies).flatMap((parent) => read(parent.feature));
  const features = [...flag, ...parents];
  const used = features.flatMap((feature) => feature.strategies).flatMap((rule) => rule.segments);
  const segments = listing.segments.filter(({ id }) => used.includes(id)).map((raw) => Segment.parse(raw));
  return { features, segments: segments.sort((a, b) => a.id - b.id) };
}

/** Equal fingerprints give equal answers. A date constraint changes its answer with no change on the server. */
export function fingerprintOf(definition: FlagDefinition, time: Date): string {
  const rules = definition.features.flatMap((feature) => feature.strategies);
  const datesPassed = [...rules, ...definition.segments]
    .flatMap(({ constraints }) => constraints)
    .filter(({ operator }) => operator === Operator.DATE_AFTER || operator === Operator.DATE_BEFORE)
    .map(({ value = '' }) => Math.sign(time.getTime() - Date.parse(value)));
  return JSON.stringify([definition, datesPassed]);
}

export type Evaluator = (cluster: ClusterContext) => 'on' | 'off' | 'none';

/** Evaluates the flag as of `time`, with a client that has only this definition and neither fetches nor stores. */
export async function evaluatorOf(definition: FlagDefinition, time: Date): Promise<Evaluator> {
  const [flag] = definition.features;
  if (!flag) return () => 'none';
  const client = new Unleash({
    appName: 'autoprovision',
    url: 'unused:',
    refreshInterval: 0,
    disableMetrics: true,
    skipInstanceCountWarning: true,
    storageProvider: new InMemStorageProvider(),
    bootstrap: { data: definition.features, segments: definition.segments },
    // Never matches: the pod's host name would make the answer depend on the replica that is asked.
    strategies: [new Strategy('applicationHostname')],
  });
  await once(client, 'ready');

  return ({ labels, ...fields }) => {
    const properties: Record<string, string | undefined> = { ...fields };
    // Unleash allows no slash in the name of a context field, and a label key never has a tilde.
    for (const [key, value] of Object.entries(labels)) properties[`label.${key.replace('/', '~')}`] = value;
    const context = { userId: fields.id, sessionId: fields.id, currentTime: time, properties };
    return client.isEnabled(flag.name, context) ? 'on' : 'off';
  };
}
