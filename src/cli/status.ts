import type { JoinRequest, MachineProgress, RequestState } from '../commands/joins.ts';
import { clusterStatus, fleetStatus, type ClusterStatus, type ClusterSummary } from '../commands/status.ts';
import type { ReportFlags } from './flags.ts';
import { onOff, paint, paragraphs, render, table, yesNo, type Cell, type Colour } from './output.ts';
import { withFleet } from '../commands/session.ts';
import { watch } from './watch.ts';

/** The fleet is read from a cache. One cluster's machines are listed from its API server, and so less often. */
const REFRESH_MS = { fleet: 250, cluster: 2000 };
const STATE_COLOURS: Partial<Record<RequestState, Colour>> = {
  approved: 'green',
  pending: 'yellow',
  refused: 'red',
  denied: 'red',
};

export function status(key: string | undefined, flags: ReportFlags & { watch: boolean }): Promise<void> {
  return withFleet(flags, async (session) => {
    const frame = async (): Promise<string> =>
      key === undefined
        ? render(fleetStatus(session), flags.output, fleetLines)
        : render(await clusterStatus(session, key), flags.output, clusterLines);
    if (flags.watch) await watch(session, frame, flags.output, REFRESH_MS[key ? 'cluster' : 'fleet']);
    else process.stdout.write(await frame());
  });
}

function fleetLines({ clusters }: { clusters: ClusterSummary[] }): string[] {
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
    fleetLines({ clusters: [report] }),
    explained.length > 0 ? explained : [`Ready: ${report.message}.`],
    machines ? machineLines(machines) : [`The guest's machines cannot be listed: ${guestError ?? ''}`],
    requestLines(requests),
  );
}

function machineLines(machines: MachineProgress[]): string[] {
  if (machines.length === 0) return ['There is no NodeClaim: Karpenter has launched no machine.'];
  const step = (done: boolean): Cell => ({ text: yesNo(done), colour: done ? 'green' : 'yellow' });
  return table(
    ['NODECLAIM', 'LAUNCHED', 'CLIENT CSR', 'REGISTERED', 'SERVING CSR', 'NODE', 'NOTE'],
    machines.map((machine) => [
      machine.claim,
      step(machine.launched),
      stateCell(machine.clientCSR),
      step(machine.registered),
      stateCell(machine.servingCSR),
      machine.node,
      machine.problem ?? (machine.deleting ? 'being deleted' : undefined),
    ]),
  );
}

function requestLines(requests: JoinRequest[]): string[] {
  if (requests.length === 0) return [];
  const [heading = '', ...rows] = table(
    ['CSR', 'KIND', 'STATE', 'NODECLAIM', 'NODE', 'REASON'],
    requests.map((csr) => [csr.name, csr.kind, stateCell(csr.state), csr.claim, csr.node, csr.reason]),
  );
  // A message has a line of its own, so that the table fits a terminal.
  const withMessage = (row: string, index: number): string[] => {
    const message = requests[index]?.message;
    return message ? [row, `  ${message}`] : [row];
  };
  return [heading, ...rows.flatMap(withMessage)];
}

function stateCell(state: RequestState): Cell {
  return { text: state, colour: STATE_COLOURS[state] };
}
