// Predicts what the operator would do to one cluster if policies or overrides changed. It does no I/O.
import type { AutoprovisionerStatus, GateValue, Phase } from '../api/autoprovisioner.ts';
import type { Settings } from '../api/settings.ts';
import { ignoredHibernations, whyIgnored } from '../cluster/decide/ignored.ts';
import { decideAction, expectedPhase, type Decision, type HasClaims } from '../cluster/decide/phase.ts';
import { pacedChange } from '../cluster/decide/rollout.ts';
import { accountChangeRefusal, proposedSettings, providerFor } from '../cluster/decide/settings.ts';
import { PROVIDERS } from '../cluster/providers.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import { ConditionError, orConditionError } from '../contracts/condition-error.ts';
import type { Platform } from '../contracts/platform.ts';
import type { Provider } from '../contracts/provider.ts';
import { inForceAt } from '../gates/limits.ts';
import type { Resolution } from '../gates/resolve.ts';
import { maintenanceAt, nextMaintenanceAfter } from '../gates/windows.ts';
import { findCondition } from '../kube/objects/metadata.ts';
import { sameJson } from '../util/json.ts';
import { timestamp, withinCalendar } from '../util/text.ts';
import { inForceNotes, nodePoolNotes, stoppingLimits } from './limit-notes.ts';
import { changedSettings, type SettingChange } from './settings.ts';

export interface ForecastInput {
  platform: Pick<Platform, 'replacedNodes'>;
  cluster: HostedCluster;
  status: AutoprovisionerStatus;
  before: Resolution;
  after: Resolution;
  now: number;
}

export interface NodeEffect {
  effect: 'drained' | 'replaced';
  /** True if nodes are spared when their node class pins a release of its own. */
  exceptPinned: boolean;
}

export interface Forecast {
  cluster: string;
  phase: { from: Phase; to: Phase };
  gate: { from: GateValue; to: GateValue };
  settings: SettingChange[];
  nodes: NodeEffect | undefined;
  notes: string[];
  /** Set if the change waits for the cluster's turn in a rollout. */
  isPaced?: boolean | undefined;
  /** When the cluster's next maintenance window begins, if nodes have to wait for it. */
  nextWindowAt?: string | undefined;
  /** Set if the rules for launches change: the settings to check the guest's classes and NodePools against. */
  newRules?: Settings | undefined;
}

/** What the operator would do under one set of policies and overrides. */
interface Outlook {
  decision: Decision;
  /** The settings that are in force once the operator has acted. */
  settings: Settings;
  problem: ConditionError | undefined;
}

/** Returns undefined if the change does not affect this cluster. */
export function forecast(input: ForecastInput): Forecast | undefined {
  const { cluster, status, before, after } = input;
  const now = outlook(input, before);
  const then = outlook(input, after);
  const settings = changedSettings(now.settings, then.settings, after.origins).filter(
    (change) => !ignoredNote(input, change),
  );
  const ignoredNotes = askedChanges(input)
    .filter(({ to }) => to !== undefined)
    .flatMap((change) => ignoredNote(input, change) ?? []);
  const isDeferred =
    cluster.record !== undefined && then.decision.action !== 'run' && hasDeferredSettings(input, settings);
  const isSameCourse =
    sameJson(now.decision, then.decision) && now.problem?.message === then.problem?.message;
  const touchesSettings = settings.length > 0 || ignoredNotes.length > 0 || isDeferred;
  if (isSameCourse && sameJson(before.gate, after.gate) && !touchesSettings) return undefined;

  const from = status.phase ?? expectedPhase(now.decision, status.phase);
  const { because } = then.decision;
  const notes = [
    because && `${because.reason}: ${because.message}`,
    then.problem && `${then.problem.reason}: ${then.problem.message}`,
    after.invalid &&
      `${after.invalid.source} is invalid, so the last settings stay: ${after.invalid.message}`,
    isDeferred && 'Other changed settings wait until the cluster runs again.',
    ...ignoredNotes,
    ...(cluster.record ? settings.flatMap(providerNotes) : []),
    ...(then.decision.action === 'run' ? limitNotes(input, now.settings, then.settings, settings) : []),
  ];
  return {
    cluster: cluster.key,
    phase: { from, to: isSameCourse ? from : settledPhase(then, status.phase) },
    gate: { from: before.gate, to: after.gate },
    settings,
    nodes: hasClaims(input) === 'no' ? undefined : nodeEffect(input, now, then),
    notes: notes.filter((note) => typeof note === 'string'),
    ...(then.decision.action === 'run' && timing(input, now.settings, then.settings)),
    newRules: hasNewRules(cluster, now.settings, then.settings) ? then.settings : undefined,
  };
}

function limitNotes(input: ForecastInput, from: Settings, to: Settings, changes: SettingChange[]): string[] {
  const touches = (...names: string[]): boolean =>
    changes.some(({ setting }) => names.includes(setting.split('.')[0] ?? ''));
  return [
    ...(touches('limits', 'schedules', 'hibernate') ? inForceNotes(to, input.now) : []),
    ...(touches('limits', 'schedules') ? stoppingLimits(to, input.status.usage) : []),
    ...ignoredHibernations(input.cluster, input.after).map((note) => `Note: ${note}.`),
    ...nodePoolNotes(from, to),
    ...(touches('tokenIssuer') && input.cluster.record
      ? [
          'The cluster keeps its issuer until the cloud accepts the new one: apply the trust policy that `iam` then prints.',
        ]
      : []),
  ];
}

function timing(
  input: ForecastInput,
  from: Settings,
  to: Settings,
): Pick<Forecast, 'isPaced' | 'nextWindowAt'> {
  const { cluster, status, platform, after, now } = input;
  const provider = recordedProvider(cluster);
  const change = { cluster, provider, nodeVersion: status.nodeVersion, from, to };
  const isPaced = pacedChange(change, platform, after.origins) !== undefined;
  if (hasClaims(input) === 'no' || (!isPaced && platform.replacedNodes(change) === 'none')) return {};
  const mustWait = provider?.defersReplacement && !maintenanceAt(to, now).isOpen;
  return {
    isPaced,
    nextWindowAt: mustWait ? timestamp(withinCalendar(nextMaintenanceAfter(to, now))) : undefined,
  };
}

function hasNewRules(cluster: HostedCluster, from: Settings, to: Settings): boolean {
  const revisionOf = (settings: Settings): string | undefined =>
    recordedProvider(cluster)?.launchRules?.(settings)?.revision;
  return revisionOf(to) !== undefined && revisionOf(to) !== revisionOf(from);
}

function outlook(input: ForecastInput, resolution: Resolution): Outlook {
  const { cluster, status } = input;
  // The operator's own function decides, so that a forecast also honours the cluster's stored record.
  const decision = decideAction({ cluster, resolution, claims: hasClaims(input), previous: status.phase });
  if (decision.action === 'none') return { decision, settings: {}, problem: undefined };
  const proposed = orConditionError(() => adoptedSettings(input, resolution));
  const problem = proposed instanceof ConditionError ? proposed : undefined;
  const settings = proposed instanceof ConditionError ? cluster.record?.settings : proposed;
  // The operator reads this setting from the policies and the override, and never from the record.
  const { whenDisabled } = resolution.settings;
  return { decision, problem, settings: settings ? { ...settings, whenDisabled } : {} };
}

function adoptedSettings(input: ForecastInput, resolution: Resolution): Settings | ConditionError {
  const { cluster } = input;
  const provider = providerFor(cluster, resolution);
  const proposed = proposedSettings(cluster, resolution, provider);
  if (proposed instanceof ConditionError || !cluster.record) return proposed;
  return accountChangeRefusal(provider, cluster.record, proposed, hasClaims(input)) ?? proposed;
}

function hasClaims({ cluster, status }: ForecastInput): HasClaims {
  if (!cluster.record) return 'no';
  const isUnreachable = findCondition(status.conditions ?? [], 'GuestReady')?.reason === 'GuestUnreachable';
  if (isUnreachable || status.nodeClaims === undefined) return 'unknown';
  return status.nodeClaims > 0 ? 'yes' : 'no';
}

/** Whether the proposal changes a setting that would not take effect, and so is missing from `effective`. */
function hasDeferredSettings(input: ForecastInput, effective: SettingChange[]): boolean {
  const asked = askedChanges(input).filter((change) => !ignoredNote(input, change));
  return asked.some(({ setting }) => !effective.some((change) => change.setting === setting));
}

function askedChanges({ before, after }: ForecastInput): SettingChange[] {
  return changedSettings(before.settings, after.settings, after.origins);
}

function ignoredNote({ cluster, after }: ForecastInput, { setting }: SettingChange): string | undefined {
  const reason = whyIgnored(setting, cluster, after.settings);
  return reason && `${setting} is ignored: ${reason}.`;
}

function settledPhase({ decision, problem }: Outlook, previous: Phase | undefined): Phase {
  return decision.action === 'run' && !problem ? 'Active' : expectedPhase(decision, previous);
}

function nodeEffect(input: ForecastInput, now: Outlook, then: Outlook): NodeEffect | undefined {
  const { platform, cluster, status } = input;
  if (then.decision.action === 'drain' && now.decision.action !== 'drain') {
    return { effect: 'drained', exceptPinned: false };
  }
  if (then.decision.action !== 'run') return undefined;
  const hibernates = ({ settings }: Outlook): boolean =>
    inForceAt(settings, input.now).hibernation !== undefined;
  if (hibernates(then) && !(hibernates(now) && now.decision.action === 'run'))
    return { effect: 'drained', exceptPinned: false };
  const replaced = platform.replacedNodes({
    cluster,
    provider: recordedProvider(cluster),
    nodeVersion: status.nodeVersion,
    from: now.settings,
    to: then.settings,
  });
  return replaced === 'none' ? undefined : { effect: 'replaced', exceptPinned: replaced === 'unpinned' };
}

export function recordedProvider({ record }: HostedCluster): Provider | undefined {
  return PROVIDERS.find(({ name }) => name === record?.provider);
}

function providerNotes({ setting }: SettingChange): string[] {
  return PROVIDERS.flatMap(({ settingNotes }) => settingNotes?.[setting] ?? []);
}
