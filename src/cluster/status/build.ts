// Turns a pass's findings into status. Pure.
import type { Autoprovisioner, AutoprovisionerStatus } from '../../api/autoprovisioner.ts';
import { toConditions, type Finding } from '../../api/condition.ts';
import { ADVISORIES, STEPS, type ConditionType } from '../../api/reasons.ts';
import type { ClusterRecord } from '../../api/record.ts';
import type { Resolution } from '../../gates/resolve.ts';
import type { Sources } from '../context.ts';
import { decidePhase, type Decision, type PassResult } from '../decide/phase.ts';
import { stalledTokenExpiry } from '../decide/token-supply.ts';
import type { Findings, Outcome } from './report.ts';

export interface StatusInput extends Sources {
  provisioner: Autoprovisioner;
  result: PassResult;
  findings: Findings;
  record: ClusterRecord | undefined;
  now: number;
}

const WAITING = { status: 'Unknown', reason: 'Waiting', message: 'not checked' } as const;

export function buildStatus(input: StatusInput): AutoprovisionerStatus {
  const { provisioner, result, findings, resolution, record } = input;
  const { decision } = result;
  const { status: previous, metadata } = provisioner;
  // Once everything is removed, the steps that ran before have nothing left to describe.
  const outcomes = new Map(result.progress?.isRemoved ? [] : findings.outcomes);
  outcomes.set('GateEnabled', gateOutcome(resolution));
  const ready = readyOutcome(decision, outcomes);

  // A Karpenter that is stopped launches nothing, whatever its classes would allow.
  if (decision.action === 'pause' && decision.because)
    outcomes.set('LaunchesAllowed', { ok: false, ...decision.because });

  const conditions = [toFinding('Ready', ready)];
  for (const type of [...STEPS, ...ADVISORIES]) {
    const outcome = outcomes.get(type);
    const isAwaited = decision.action === 'run' && STEPS.some((step) => step === type);
    if (outcome) conditions.push(toFinding(type, outcome));
    else if (isAwaited) conditions.push({ type, ...WAITING });
  }

  // A figure that could not be measured in this pass keeps its last value.
  const { nodes, nodeClaims, vCPUs, nodeVersion, tokenExpiresAt, nodeClasses, usage, limits } = {
    ...previous,
    ...findings.figures,
  };
  return {
    observedGeneration: metadata.generation,
    phase: decidePhase(result, previous?.phase, ready.ok),
    gate: resolution.gate,
    operatorAnswers: input.operatorAnswers,
    ...(record && { nodes, nodeClaims, vCPUs, nodeVersion, tokenExpiresAt, nodeClasses, usage, limits }),
    // Other clusters wait behind one that is queued, so this is never kept from an earlier pass.
    rollout: findings.figures.rollout,
    stalledTokenExpiresAt: record && stalledTokenExpiry(findings.figures.tokenSupply, previous),
    karpenterVersion: record?.karpenter && versionOfImage(record.karpenter.image),
    conditions: toConditions(conditions, input.now, previous?.conditions, metadata.generation),
  };
}

/** The status as it is, but not Ready. */
export function notReadyStatus(
  { metadata, status }: Autoprovisioner,
  { reason, message }: Omit<Outcome, 'ok'>,
  now: number,
): AutoprovisionerStatus {
  const conditions = status?.conditions ?? [];
  const notReady = toFinding('Ready', { ok: false, reason, message });
  const ready = toConditions([notReady], now, conditions, metadata.generation);
  return {
    ...status,
    phase: status?.phase ?? 'Pending',
    observedGeneration: metadata.generation,
    conditions: [...ready, ...conditions.filter(({ type }) => type !== 'Ready')],
  };
}

function gateOutcome({ gate, invalid }: Resolution): Outcome {
  if (invalid) {
    const reason = invalid.source === 'override' ? 'InvalidOverride' : 'InvalidPolicy';
    return { ok: false, reason, message: `${invalid.source} is invalid: ${invalid.message}` };
  }
  const message = `the Autoprovision gate is ${gate.enabled ? 'on' : 'off'}, by ${gate.source}`;
  return { ok: gate.enabled, reason: gate.enabled ? 'AsExpected' : 'GateDisabled', message };
}

function readyOutcome({ because }: Decision, outcomes: Map<ConditionType, Outcome>): Outcome {
  const gate = outcomes.get('GateEnabled');
  if (because?.reason === 'GateDisabled' && gate?.ok === false) return outcomes.get('Ready') ?? gate;
  if (because) return outcomes.get('Ready') ?? { ok: false, ...because };
  const steps = STEPS.map((step) => outcomes.get(step));
  const failure =
    outcomes.get('Ready') ?? steps.find((outcome) => outcome?.ok === false && !outcome.isWarning);
  if (failure) return failure;
  if (steps.includes(undefined)) return { ok: false, reason: 'Waiting', message: 'not every step has run' };
  return { ok: true, reason: 'AsExpected', message: 'Karpenter runs, and new nodes can join' };
}

function toFinding(type: ConditionType, { ok, reason, message }: Outcome): Finding {
  return { type, status: ok ? 'True' : 'False', reason, message };
}

function versionOfImage(image: string): string {
  const [name = '', sha] = image.split('@');
  return /:([^:/]+)$/.exec(name)?.[1] ?? sha?.slice(0, 19) ?? 'latest';
}
