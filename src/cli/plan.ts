import { createReadStream } from 'node:fs';
import type { GateValue } from '../api/autoprovisioner.ts';
import { plan as makePlan, type AffectedNodes, type ClusterPlan, type Plan } from '../commands/plan.ts';
import { readProposal, type ProposalFile } from '../commands/proposal.ts';
import { messageOf } from '../util/errors.ts';
import { utf8 } from '../util/yaml.ts';
import { MAX_PLAN_FILE_MIB, type ReportFlags } from './flags.ts';
import { counted, onOff, paint, paragraphs, render, settingText } from './output.ts';
import { withFleet } from '../commands/session.ts';

export async function plan(flags: ReportFlags & { filename: string[] }): Promise<void> {
  if (flags.filename.filter((path) => path === '-').length > 1)
    throw new Error('-f - may be given only once');
  const proposal = readProposal(await Promise.all(flags.filename.map(readFile)));
  const result = await withFleet(flags, (session) => makePlan(session, proposal));
  process.stdout.write(render(result, flags.output, planLines));
}

async function readFile(path: string): Promise<ProposalFile> {
  const name = path === '-' ? 'standard input' : path;
  const stream: AsyncIterable<Buffer> = path === '-' ? process.stdin : createReadStream(path);
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    for await (const chunk of stream) {
      size += chunk.length;
      if (size > MAX_PLAN_FILE_MIB * 1024 * 1024)
        throw new Error(`it is larger than ${MAX_PLAN_FILE_MIB} MiB`);
      chunks.push(chunk);
    }
    return { name, text: utf8(Buffer.concat(chunks)) };
  } catch (error) {
    throw new Error(`cannot read ${name}: ${messageOf(error)}`, { cause: error });
  }
}

function planLines({ clusters, unchanged, warnings, rolloutOrder }: Plan): string[] {
  const total = (effect: AffectedNodes['effect']): number =>
    clusters.reduce((sum, { nodes }) => sum + (nodes?.effect === effect ? (nodes.count ?? 0) : 0), 0);
  const summary =
    `${counted(clusters.length, 'cluster')} would change and ${unchanged} would not. ` +
    `Nodes: ${total('drained')} drained, ${total('replaced')} replaced. Nothing was written.`;
  const order = rolloutOrder.map((cluster, index) => `  ${index + 1}. ${cluster}`);
  const heading = 'Nodes would be replaced in this order: in one cluster first, and then in a few at a time.';
  return paragraphs(...clusters.map(clusterLines), order.length > 0 ? [heading, ...order] : [], [
    ...warnings.map((warning) => `${paint('yellow', 'Warning')}: ${warning}`),
    summary,
  ]);
}

function clusterLines({ cluster, phase, gate, settings, nodes, notes, nextWindowAt }: ClusterPlan): string[] {
  const change = (from: string, to: string): string => (from === to ? `stays ${to}` : `${from} -> ${to}`);
  const gateText = ({ enabled, source }: GateValue): string => `${onOff(enabled)} (${source})`;
  const details = [
    `gate: ${change(gateText(gate.from), gateText(gate.to))}`,
    ...settings.map(
      ({ setting, from, to, source }) => `${setting}: ${settingText(from)} -> ${settingText(to)} (${source})`,
    ),
    ...notes,
    ...(nextWindowAt ? [`Its nodes wait for the next maintenance window, at ${nextWindowAt}.`] : []),
    ...(nodes ? nodeLines(nodes) : []),
  ];
  return [
    `${paint('bold', cluster)}: ${change(phase.from, phase.to)}`,
    ...details.map((line) => `  ${line}`),
  ];
}

function nodeLines({ effect, count, names, guestError = '' }: AffectedNodes): string[] {
  if (!names) {
    const most = count === undefined ? 'its nodes' : `up to ${counted(count, 'node')}`;
    return [`${paint('red', `${most} would be ${effect}`)}; the guest cannot be read: ${guestError}`];
  }
  if (names.length === 0) return [`no node would be ${effect}`];
  return [
    paint('red', `${counted(names.length, 'node')} would be ${effect}:`),
    ...names.map((name) => `  ${name}`),
  ];
}
