import { explainGate, knownGates, type GateExplanation, type KnownGates } from '../commands/gates.ts';
import { Registry } from '../gates/registry.ts';
import type { ReportFlags } from './flags.ts';
import { onOff, paragraphs, render, settingText, table, yesNo } from './output.ts';
import { withFleet } from '../commands/session.ts';

export async function gates(key: string | undefined, flags: ReportFlags): Promise<void> {
  if (key === undefined) {
    process.stdout.write(render(knownGates(Registry.load()), flags.output, knownLines));
    return;
  }
  const explanation = await withFleet(flags, (session) => explainGate(session, key));
  process.stdout.write(render(explanation, flags.output, explanationLines));
}

function knownLines(known: KnownGates): string[] {
  return table(
    ['GATE', 'STAGE', 'DEFAULT', 'LOCKED', 'ON IN', 'DESCRIPTION'],
    known.gates.map((gate) => [
      gate.name,
      gate.stage,
      onOff(gate.default),
      yesNo(gate.locked),
      gate.onIn.join(',') || undefined,
      gate.description,
    ]),
  );
}

function explanationLines(report: GateExplanation): string[] {
  const answers = report.answers.map(({ source, enabled, won }) => [
    source,
    enabled === null ? 'no opinion' : onOff(enabled),
    won ? { text: 'wins', colour: 'green' as const } : '',
  ]);
  const settings = report.settings.map(({ setting, source, value }) => [setting, source, settingText(value)]);
  const ignored = report.ignored.map(({ setting, source, reason }) => [setting, source, reason]);
  return paragraphs(
    [
      `${report.gate} is ${onOff(report.enabled)} for ${report.cluster}, by ${report.source}.`,
      ...report.notes,
    ],
    table(['SOURCE (WEAKEST FIRST)', 'ANSWER', 'RESULT'], answers),
    settings.length > 0 ? table(['SETTING', 'SOURCE', 'VALUE'], settings) : [],
    ignored.length > 0 ? table(['IGNORED SETTING', 'SOURCE', 'WHY'], ignored) : [],
  );
}
