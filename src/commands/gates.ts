import type { GateValue } from '../api/autoprovisioner.ts';
import { orderedSettings } from '../cluster/decide/drain-orders.ts';
import { ignoredHibernations, ignoredRaises, whyIgnored } from '../cluster/decide/ignored.ts';
import { AUTOPROVISION, type Gate, type Registry } from '../gates/registry.ts';
import { inForceNotes } from './limit-notes.ts';
import type { Session } from './session.ts';
import { listSettings, type SettingValue } from './settings.ts';

export interface KnownGates {
  gates: (Gate & { onIn: string[] })[];
}

export interface GateExplanation extends GateValue {
  cluster: string;
  gate: string;
  /** What each source says, lowest precedence first. `enabled` is null if the source does not set the gate. */
  answers: { source: string; enabled: boolean | null; won: boolean }[];
  /** The settings that are in force. */
  settings: SettingValue[];
  /** Those that the cluster's platform or provider has no use for. */
  ignored: (SettingValue & { reason: string })[];
  notes: string[];
}

export const NO_OPERATOR_ANSWERS = 'its feature set, flag and Unleash are taken to have no opinion';

export function knownGates(registry: Registry): KnownGates {
  return {
    gates: registry.gates.map((gate) => ({
      ...gate,
      onIn: registry.featureSetNames.filter((set) => registry.featureSet(set)[gate.name] ?? gate.default),
    })),
  };
}

export function explainGate(session: Session, key: string): GateExplanation {
  const cluster = session.cluster(key);
  const resolution = session.resolve(cluster);
  const { gate, answers, settings, origins, suspendedBy, invalid } = resolution;
  const given = listSettings(settings, origins);
  const ignored = given.flatMap((entry) => {
    const reason = whyIgnored(entry.setting, cluster, settings);
    return reason ? [{ ...entry, reason }] : [];
  });
  const operator = session.status(key).operatorAnswers;
  const notes = [
    !operator && `No operator has reported on this cluster: ${NO_OPERATOR_ANSWERS}.`,
    operator?.unleash === 'silent' &&
      'Unleash has not answered. Where no policy or override decides, the gate keeps its last value.',
    invalid &&
      `${invalid.source} is invalid, so the gate and settings keep their last values: ${invalid.message}`,
    suspendedBy && `Suspended by ${suspendedBy}: Karpenter is stopped whatever the gate says.`,
    ...inForceNotes(orderedSettings(cluster, resolution), session.client.clock.now()),
    ...[
      ...ignoredRaises(session.view.provisioners.get(key)?.spec.limits, resolution),
      ...ignoredHibernations(cluster, resolution),
    ].map((note) => `Note: ${note}.`),
  ];
  return {
    cluster: key,
    gate: AUTOPROVISION,
    ...gate,
    answers: answers.map(({ source, enabled }) => ({
      source,
      enabled: enabled ?? null,
      won: source === gate.source,
    })),
    settings: given.filter(({ setting }) => !whyIgnored(setting, cluster, settings)),
    ignored,
    notes: notes.filter((note) => typeof note === 'string'),
  };
}
