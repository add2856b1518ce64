// Which changes of a cluster's settings wait for its turn, and when that turn is over. Pure. See docs/replacing-nodes.md.
import type { NodePoolSetting, Settings } from '../../api/settings.ts';
import type { Platform, SettingsChange } from '../../contracts/platform.ts';
import type { Resolution } from '../../gates/resolve.ts';
import { digest } from '../../util/digest.ts';
import { isRecord, sameJson, valueAt } from '../../util/json.ts';
import type { Slot } from './slots.ts';

/** The settings whose change can replace nodes. */
const NODE_SETTINGS = [
  'nodes.release',
  'nodes.config',
  'nodes.profiles',
  'clusterAPI.template',
  'clusterAPI.version',
  'aws.imageIDs',
  'nodePools',
];

export interface PacedChange {
  /** Dotted paths. */
  changes: string[];
  target: string;
  /** The settings that have the new values. */
  asked: Settings;
}

/** The part of a change that replaces nodes and is not an override's. A pin that vanishes is one too. */
export function pacedChange(
  change: SettingsChange,
  platform: Pick<Platform, 'replacedNodes'>,
  origins: Resolution['origins'],
): PacedChange | undefined {
  const { from, to } = change;
  const isOverrides = (path: string): boolean => {
    const sources = Object.entries(origins).filter(([setting]) => `${setting}.`.startsWith(`${path}.`));
    return sources.length > 0 && sources.every(([, source]) => source === 'override');
  };
  const replacesNodes = (path: string): boolean =>
    path === 'nodePools'
      ? changedTemplates(from, to).length > 0
      : platform.replacedNodes({ ...change, to: withValuesOf(from, to, [path]) }) !== 'none';
  const changes = NODE_SETTINGS.filter(
    (path) =>
      !sameJson(settingAt(from, path), settingAt(to, path)) && !isOverrides(path) && replacesNodes(path),
  );
  if (changes.length === 0) return undefined;
  return {
    changes,
    target: digest(
      changes.map((path) => [path, settingAt(to, path)]),
      12,
    ),
    asked: to,
  };
}

/** The names of the NodePools that both settings give, with different templates. */
export function changedTemplates(
  { nodePools: before = [] }: Settings,
  { nodePools: after = [] }: Settings,
): string[] {
  const differs = ({ name, spec }: NodePoolSetting): boolean =>
    after.some((next) => next.name === name && !sameJson(spec?.template, next.spec?.template));
  return before.filter(differs).map(({ name }) => name);
}

/** `settings`, with the values that `other` has at these paths. */
export function withValuesOf(settings: Settings, other: Settings, paths: string[]): Settings {
  const result: Record<string, unknown> = { ...settings };
  for (const path of paths) {
    const [group = '', field] = path.split('.');
    const siblings = result[group];
    result[group] = field
      ? { ...(isRecord(siblings) && siblings), [field]: settingAt(other, path) }
      : settingAt(other, path);
  }
  return result;
}

/** A digest of each part of these settings. A profile or a NodePool is a part by itself. */
function partsOf(settings: Settings): Record<string, string> {
  const { nodePools = [], nodes: { profiles = {} } = {} } = settings;
  const whole = NODE_SETTINGS.filter((path) => path !== 'nodePools' && path !== 'nodes.profiles');
  const parts: [string, unknown][] = [
    ...whole.map((path): [string, unknown] => [path, settingAt(settings, path)]),
    ...nodePools.map(({ name, spec }): [string, unknown] => [`nodePools.${name}`, spec?.template]),
    ...Object.entries(profiles).map(([name, profile]): [string, unknown] => [
      `nodes.profiles.${name}`,
      profile,
    ]),
  ];
  return Object.fromEntries(parts.map(([part, value]) => [part, digest([value], 12)]));
}

export function changedParts(from: Settings, to: Settings): Record<string, string> {
  const before = partsOf(from);
  return Object.fromEntries(Object.entries(partsOf(to)).filter(([part, value]) => before[part] !== value));
}

/** Whether nothing of the change is in the settings any more, as after an override. Other edits do not count. */
export function isSuperseded(applied: Record<string, string>, settings: Settings): boolean {
  const now = partsOf(settings);
  const parts = Object.entries(applied);
  return parts.length > 0 && parts.every(([part, value]) => now[part] !== value);
}

function settingAt(settings: Settings, path: string): unknown {
  return valueAt(settings, path.split('.'));
}

export interface RolloutFacts {
  slot: Slot;
  /** Karpenter is meant to run. */
  isRunning: boolean;
  /** The platform has had time to act on the change, and the node classes have what it gave. */
  isDelivered: boolean;
  /** Of the machines that were launched under the change, in the NodePools whose nodes it replaces. */
  launches: { hasReadyNode: boolean; isAnyJoining: boolean };
  /** Why the change seems not to work, if it does not. */
  failure: string | undefined;
  nodesLeft: number;
  /** No node has been replaced for a long time, or the maintenance window has closed. */
  isStalled: boolean;
}

/** `pass` and `skip` both end the turn, but only a pass lets the change go on to many clusters at once. */
export function judgeRollout(facts: RolloutFacts): 'keep' | 'pass' | 'skip' | 'halt' {
  const { slot, launches, isStalled } = facts;
  if (facts.failure && !slot.wasDown) return 'halt';
  if (facts.isDelivered && launches.hasReadyNode)
    return slot.failed || slot.parked || facts.nodesLeft === 0 || isStalled ? 'pass' : 'keep';
  // Suspending the cluster in which a change has failed must not let it go on to the others.
  if (slot.failed && !(facts.isDelivered && facts.nodesLeft === 0 && isStalled)) return 'keep';
  if (slot.parked || !facts.isRunning || facts.failure) return 'skip';
  return isStalled && !launches.isAnyJoining ? 'skip' : 'keep';
}
