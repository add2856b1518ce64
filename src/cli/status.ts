import type { NodeClassStatus } from '../api/node-class-status.ts';
import type { RolloutStatus } from '../api/rollout-status.ts';
import type { NodePoolSummary } from '../cluster/status/overview.ts';
import type { GuestReport } from '../commands/guest-report.ts';
import type { JoinRequest, MachineProgress, RequestState } from '../commands/joins.ts';
import { OperatorPresence } from '../commands/operator-presence.ts';
import { withSession, type Session } from '../commands/session.ts';
import { clusterStatus, fleetStatus, type ClusterStatus, type ClusterSummary } from '../commands/status.ts';
import { MAX_PENDING_PODS } from '../karpenter/pending-pods.ts';
import { someOf } from '../util/text.ts';
import type { ReportFlags } from './flags.ts';
import {
  age,
  counted,
  onOff,
  paint,
  paragraphs,
  render,
  table,
  tableWithNotes,
  yesNo,
  type Cell,
  type Colour,
} from './output.ts';
import { watch } from './watch.ts';

/** The fleet is read from a cache. One cluster's machines are listed from its API server, and so less often. */
const REFRESH_MS = { fleet: 250, cluster: 2000 };
const STATE_COLOURS: Partial<Record<RequestState, Colour>> = {
  approved: 'green',
  pending: 'yellow',
  refused: 'red',
  denied: 'red',
};

type StatusFlags = ReportFlags & { watch: boolean };

export function status(key: string | undefined, flags: StatusFlags): Promise<void> {
  return withSession(flags, (session) => {
    const operators = new OperatorPresence(session.client, flags.namespace);
    return print(session, operators, key, flags).finally(() => operators.stop());
  });
}

async function print(
  session: Session,
  operators: OperatorPresence,
  key: string | undefined,
  flags: StatusFlags,
): Promise<void> {
  await session.readFleet();
  const frame = async (): Promise<string> =>
    key === undefined
      ? render(await fleetStatus(session, operators), flags.output, fleetLines)
      : render(await clusterStatus(session, operators, key), flags.output, clusterLines);
  if (flags.watch) await watch(session, frame, flags.output, REFRESH_MS[key ? 'cluster' : 'fleet']);
  else process.stdout.write(await frame());
}

function fleetLines({ clusters }: { clusters: ClusterSummary[] }): string[] {
  return paragraphs(summaryLines(clusters), rolloutLines(clusters), operatorWarnings(clusters));
}

/** Clusters that wait for the same thing share a row, so that a rollout across the fleet fits on a screen. */
function rolloutLines(clusters: ClusterSummary[]): string[] {
  const groups = new Map<string, { rollout: RolloutStatus; names: string[]; nodesLeft: number }>();
  for (const { cluster, rollout } of clusters) {
    if (!rollout) continue;
    const key = JSON.stringify([rollout.reason, rollout.changes, rollout.message]);
    const { names = [], nodesLeft = 0 } = groups.get(key) ?? {};
    groups.set(key, { rollout, names: [...names, cluster], nodesLeft: nodesLeft + rollout.nodesLeft });
  }
  return tableWithNotes(
    ['ROLLOUT', 'CHANGES', 'NODES LEFT', 'CLUSTERS'],
    [...groups.values()].map(({ rollout, names, nodesLeft }) => ({
      cells: [
        rollout.reason,
        rollout.changes.join(', ') || "the platform's release or config",
        nodesLeft,
        someOf(names, 3),
      ],
      note: rollout.message,
    })),
  );
}

function operatorWarnings(clusters: ClusterSummary[]): string[] {
  const counts = new Map<string, number>();
  for (const { operator } of clusters) {
    if (operator.state !== 'running') counts.set(operator.message, (counts.get(operator.message) ?? 0) + 1);
  }
  return [...counts].map(
    ([message, count]) => `${paint('red', 'Warning')} for ${counted(count, 'cluster')}: ${message}.`,
  );
}

function summaryLines(clusters: ClusterSummary[]): string[] {
  const rows = clusters.map(summaryRow);
  if (!rows[0]) return ['There is no hosted cluster.'];
  return table(Object.keys(rows[0]), rows.map(Object.values<Cell>));
}

/** One cluster's cells, by the heading of their column. */
function summaryRow({ ready, gate, reason, ...summary }: ClusterSummary): Record<string, Cell> {
  const notReadyColour = reason === 'GateDisabled' ? undefined : 'yellow';
  return {
    CLUSTER: summary.cluster,
    PHASE: summary.phase,
    READY: { text: yesNo(ready), colour: ready ? 'green' : notReadyColour },
    GATE: gate && onOff(gate.enabled),
    SOURCE: gate?.source,
    NODES: summary.nodes,
    VCPUS: summary.vCPUs,
    KARPENTER: summary.karpenterVersion,
    RELEASE: summary.nodeVersion,
    REASON: ready ? undefined : reason,
  };
}

function clusterLines(report: ClusterStatus): string[] {
  const { problems, machines, requests = [], guestError } = report;
  const explained = problems.flatMap(({ type, reason, message, advice }) => [
    `${paint('red', `${type}: ${reason}`)}: ${message}`,
    ...(advice ? [`  What to do: ${advice}`] : []),
  ]);
  return paragraphs(
    summaryLines([report]),
    explained.length > 0 ? explained : [`Ready: ${report.message}.`],
    explained.length > 0 && report.operator.state === 'unknown' ? operatorWarnings([report]) : [],
    rolloutLines([report]),
    nodeClassLines(report.nodeClasses ?? []),
    nodePoolLines(report.nodePools ?? []),
    machines ? [demandLine(report)] : [],
    machines ? machineLines(machines) : [`The guest's machines cannot be listed: ${guestError ?? ''}`],
    unjoinedLines(report.unjoinedMachines ?? []),
    requestLines(requests),
  );
}

function nodeClassLines(classes: NodeClassStatus[]): string[] {
  return tableWithNotes(
    ['NODECLASS', 'MAY LAUNCH', 'REASON', 'FAILED LAUNCHES', 'NEXT TRIAL'],
    classes.map(({ name, launchesAllowed, reason, message, failedLaunches, nextTrialAt }) => ({
      cells: [
        name,
        yesNoCell(launchesAllowed),
        reason === 'AsExpected' ? undefined : reason,
        failedLaunches,
        nextTrialAt,
      ],
      note: reason === 'AsExpected' ? undefined : message,
    })),
  );
}

function nodePoolLines(pools: NodePoolSummary[]): string[] {
  if (pools.length === 0) return [];
  return table(
    ['NODEPOOL', 'NODECLASS', 'READY', 'NODES', 'NOT JOINED', 'DRIFTED'],
    pools.map((pool) => [
      pool.name,
      pool.nodeClass,
      yesNoCell(pool.ready),
      pool.nodes,
      pool.unjoined,
      pool.drifted,
    ]),
  );
}

function demandLine({ nodePools = [], pendingPods, driftedNodes = 0 }: ClusterStatus): string {
  const pending = pendingPods === MAX_PENDING_PODS ? `${pendingPods} or more` : (pendingPods ?? 'unknown');
  const counts = `Pending pods: ${pending}. Drifted nodes: ${driftedNodes}.`;
  return nodePools.length > 0
    ? counts
    : `The guest has no Karpenter NodePool, so no machine is launched. ${counts}`;
}

function unjoinedLines(machines: GuestReport['unjoinedMachines']): string[] {
  return tableWithNotes(
    ['NOT JOINED', 'AGE', 'INSTANCE', 'LAST STAGE'],
    machines.map(({ claim, ageSeconds, instanceID, stage, likelyCause }) => ({
      cells: [claim, age(ageSeconds), instanceID, stage],
      note: `Likely cause: ${likelyCause}`,
    })),
  );
}

function machineLines(machines: MachineProgress[]): string[] {
  if (machines.length === 0) return ['There is no NodeClaim: Karpenter has launched no machine.'];
  return table(
    ['NODECLAIM', 'LAUNCHED', 'CLIENT CSR', 'REGISTERED', 'SERVING CSR', 'NODE', 'NOTE'],
    machines.map((machine) => [
      machine.claim,
      yesNoCell(machine.launched),
      stateCell(machine.clientCSR),
      yesNoCell(machine.registered),
      stateCell(machine.servingCSR),
      machine.node,
      machine.problem ?? (machine.deleting ? 'being deleted' : undefined),
    ]),
  );
}

function requestLines(requests: JoinRequest[]): string[] {
  return tableWithNotes(
    ['CSR', 'KIND', 'STATE', 'NODECLAIM', 'NODE', 'REASON'],
    requests.map((csr) => ({
      cells: [csr.name, csr.kind, stateCell(csr.state), csr.claim, csr.node, csr.reason],
      note: csr.message,
    })),
  );
}

function yesNoCell(isGood: boolean): Cell {
  return { text: yesNo(isGood), colour: isGood ? 'green' : 'yellow' };
}

function stateCell(state: RequestState): Cell {
  return { text: state, colour: STATE_COLOURS[state] };
}
