// What staged accidents are made of. They come when no other fault is in force, so more can be asked of the operator.
import { setTimeout as sleep } from 'node:timers/promises';
import { Violation, type Invariant } from './checker.ts';
import { converge } from './converge.ts';
import type { Source } from './intent.ts';
import type { Kind } from './stage.ts';
import { OWN_CLASS, type Subject } from './subject.ts';
import type { World } from './world.ts';

/** Twice the operator's longest backoff. */
const PATIENCE_MS = 60_000;
const POLL_MS = 200;

export interface StagedContext {
  world: World;
  /** Switched on, with nodes. */
  subject: Subject;
  /** Registers what repairs the accident. It runs when the step ends, however that goes. */
  defer: (repair: () => unknown) => void;
}

export interface StagedAccident {
  /** The clusters that it can happen to. Seeds take them in turn. */
  kinds: Kind[];
  /** Resolves to whether it took effect, or throws a Violation. */
  run: (context: StagedContext) => Promise<boolean>;
}

/** Runs an accident, and then its repairs. */
export async function playStaged(
  world: World,
  subject: Subject,
  run: StagedAccident['run'],
): Promise<boolean> {
  const repairs: (() => unknown)[] = [];
  try {
    return await run({ world, subject, defer: (repair) => repairs.unshift(repair) });
  } finally {
    for (const repair of repairs) await repair();
  }
}

/** Keeps checking the invariants until the condition holds. Resolves to false if it does not in time. */
export async function checkUntil(
  world: World,
  condition: () => boolean | Promise<boolean>,
  patienceMs = PATIENCE_MS,
): Promise<boolean> {
  const deadline = Date.now() + patienceMs;
  for (;;) {
    await world.check();
    if (await condition()) return true;
    if (Date.now() > deadline) return false;
    await sleep(POLL_MS);
  }
}

/** Throws a Violation of that invariant, with `failure` as its evidence, unless the condition comes to hold. */
export async function demand(
  world: World,
  invariant: Invariant,
  failure: string,
  condition: () => boolean | Promise<boolean>,
): Promise<void> {
  if (!(await checkUntil(world, condition))) throw new Violation(invariant, failure);
}

/** Overrules whatever the seed's other steps have left in force for this cluster. */
export function enforce(
  world: World,
  subject: Subject,
  source: Source,
  isRestored = false,
): Promise<boolean> {
  const policy = { ...source, namespaces: [subject.namespace], priority: 100, enforce: true };
  return world.setPolicy(`${subject.namespace}-enforced`, policy, isRestored ? subject : undefined);
}

/** The seed's cluster of that kind, or a new one if it is gone: switched on, and with two nodes or more. */
export async function enlist(world: World, kind: Kind): Promise<Subject> {
  const subject = world.living.find((each) => each.kind === kind) ?? (await addAnother(world, kind));
  await world.setOverride(subject, {});
  await enforce(world, subject, { gate: true });
  if (subject.ownObjects.length === 0) await world.moveIn(subject);
  if ((await subject.pods()).length < 2)
    for (const pool of ['default', OWN_CLASS]) await subject.addPod(pool);
  await converge(world);
  return subject;
}

/** The other of the two clusters on AWS. */
export function otherAwsKind({ kind }: Subject): Kind {
  return kind === 'hypershift' ? 'cluster-api' : 'hypershift';
}

function addAnother(world: World, kind: Kind): Promise<Subject> {
  return world.add({ kind, namespace: world.newNamespace(kind), site: world.stage.guests[kind] });
}
