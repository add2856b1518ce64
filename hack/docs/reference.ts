import type { Command, Option } from 'commander';
import * as z from 'zod';
import { AutoprovisionerStatus } from '../../src/api/autoprovisioner.ts';
import { GROUP, VERSION } from '../../src/api/names.ts';
import { PolicySpec, PolicyStatus } from '../../src/api/policy.ts';
import { OverrideSpec } from '../../src/api/settings.ts';
import { buildProgram } from '../../src/cli/program.ts';
import { Registry } from '../../src/gates/registry.ts';
import { ChartValues } from '../chart.ts';
import { code, page, prose, table } from './markdown.ts';
import { exportedMetrics } from './metrics.ts';

type JsonSchema = z.core.JSONSchema.BaseSchema;

export async function reference(): Promise<string> {
  const gates = Registry.load().gates.map((gate) => [
    code(gate.name),
    gate.stage,
    code(String(gate.default)),
    prose(gate.description.trim()),
  ]);
  const metrics = (await exportedMetrics()).map(({ name, type, labelNames, help }) => [
    code(name),
    type,
    labelNames.map(code).join(', '),
    prose(help),
  ]);
  return page('Reference', [
    '## Commands',
    'The environment can give any flag: `--feature-gates` is `AUTOPROVISION_FEATURE_GATES`. The command line wins.',
    ...buildProgram().commands.flatMap(commandSection),
    '## Feature gates',
    table(['Gate', 'Stage', 'Default', 'Meaning'], gates),
    '## API',
    `Both kinds are in ${code(`${GROUP}/${VERSION}`)}. Every field of a spec is optional.`,
    '### AutoprovisionPolicy',
    'Cluster-scoped. Sets the gate and the settings for the hosted clusters that it matches.',
    fieldTable(z.object({ spec: PolicySpec, status: PolicyStatus })),
    '### Autoprovisioner',
    'Has the namespace and name of its hosted cluster. The spec overrides policies that are not enforced. ' +
      '[Troubleshooting](troubleshooting.md) explains the conditions.',
    fieldTable(z.object({ spec: OverrideSpec, status: AutoprovisionerStatus })),
    '## Helm values',
    fieldTable(ChartValues),
    '## Metrics',
    table(['Name', 'Type', 'Labels', 'Meaning'], metrics),
  ]);
}

function commandSection(command: Command): string[] {
  const usage = `autoprovision ${command.name()} ${command.usage()}`;
  return [
    `### ${command.name()}`,
    `${code(usage)}: ${prose(command.description())}.`,
    table(['Flag', 'Default', 'Meaning'], command.options.filter(({ hidden }) => !hidden).map(flagRow)),
  ];
}

function flagRow(option: Option): string[] {
  const byDefault = z.coerce.string().optional().parse(option.defaultValue);
  const choices = option.argChoices ? `: ${option.argChoices.map(code).join(', ')}` : '';
  return [code(option.flags), byDefault ? code(byDefault) : '', prose(option.description) + choices];
}

function fieldTable(schema: z.ZodType): string {
  return table(['Field', 'Type', 'Meaning'], fieldRows(z.toJSONSchema(schema, { io: 'input' }), ''));
}

function fieldRows({ properties = {} }: JsonSchema, prefix: string): string[][] {
  return Object.entries(properties).flatMap(([name, field]) => {
    if (typeof field === 'boolean') return [];
    const path = prefix + name;
    const item = subschema(field.items);
    const children = item ? fieldRows(item, `${path}[].`) : fieldRows(field, `${path}.`);
    const byDefault = field.default === undefined ? '' : ` Default: ${code(JSON.stringify(field.default))}.`;
    const meaning = prose(field.description ?? '') + byDefault;
    const isMereGroup = !meaning && !item && children.length > 0;
    return isMereGroup ? children : [[code(path), typeOf(field), meaning], ...children];
  });
}

function typeOf(field: JsonSchema): string {
  const item = subschema(field.items);
  const value = subschema(field.additionalProperties);
  if (field.enum) return field.enum.map((choice) => code(String(choice))).join(', ');
  if (field.anyOf) return field.anyOf.map(typeOf).join(' or ');
  if (item) return `list of ${typeOf(item)}`;
  if (value?.type ?? value?.anyOf) return `map of ${typeOf(value)}`;
  const { minimum = -1, maximum } = field;
  if (minimum >= 0 && maximum !== undefined) return `${minimum} to ${maximum}`;
  return field.format === 'date-time' ? 'time' : String(field.type);
}

function subschema(part: boolean | JsonSchema | unknown[] | undefined): JsonSchema | undefined {
  return typeof part === 'object' && !Array.isArray(part) ? part : undefined;
}
