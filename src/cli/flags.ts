// Every flag, defined once. Imports stay light, because --help loads this.
import { Argument, InvalidArgumentError, Option } from 'commander';
import parseDuration from 'parse-duration';
import { parseBool } from '../gates/flag.ts';
import type { KubeconfigChoice } from '../kube/kubeconfig/load.ts';

export interface ReportFlags extends KubeconfigChoice {
  namespace: string;
  output: 'text' | 'json' | 'yaml';
}

export const MAX_PLAN_FILE_MIB = 4;

export interface OperatorFlags {
  namespace: string;
  featureGates?: string[];
  featureSet: string;
  unleashUrl?: string;
  unleashInterval: string;
  listen: string;
  leaderElect: boolean;
  shards: number;
  maxUpgrading: number;
  maxRolling: string;
  deletionTimeout: string;
  rotationSettle: string;
  trialInterval: string;
  outageLimit: string;
  hibernationDeadline: string;
  logLevel: string;
}

/** A flag that the environment can also give, as AUTOPROVISION_<FLAG>. */
export function flag(syntax: string, description: string): Option {
  const option = new Option(syntax, description);
  return option.env(`AUTOPROVISION_${option.name().toUpperCase().replaceAll('-', '_')}`);
}

/** A flag that is on when bare, and otherwise takes true or false, as Kubernetes' do. */
export function booleanFlag(name: string, description: string, byDefault = false): Option {
  return flag(`${name} [bool]`, description).preset('true').argParser(boolean).default(byDefault);
}

export function clusterFlags(): Option[] {
  return [
    flag(
      '--kubeconfig <file>',
      'of the management cluster (default: KUBECONFIG, in-cluster, ~/.kube/config)',
    ),
    flag('--context <name>', 'a context of that kubeconfig'),
  ];
}

function namespaceFlag(): Option {
  return flag('--namespace <name>', "the operator's own namespace")
    .argParser(dnsLabel)
    .default('autoprovision-system');
}

/** The first format is the default. */
export function reportFlags(formats = ['text', 'json', 'yaml']): Option[] {
  const output = flag('-o, --output <format>', 'how to print the result')
    .choices(formats)
    .default(formats[0]);
  return [output, ...clusterFlags(), namespaceFlag()];
}

export function repeatedFlag(syntax: string, description: string): Option {
  return flag(syntax, `${description}; may be repeated`).argParser(collect);
}

export function clusterArgument({ required = false } = {}): Argument {
  const syntax = required ? '<namespace/name>' : '[namespace/name]';
  return new Argument(syntax, 'a hosted cluster').argParser((text) => {
    if (/^[^/\s]+\/[^/\s]+$/.test(text)) return text;
    throw new InvalidArgumentError('Give both, such as clusters/demo.');
  });
}

export function operatorFlags(): Option[] {
  return [
    namespaceFlag(),
    repeatedFlag('--feature-gates <list>', 'such as Autoprovision=true'),
    flag('--feature-set <name>', 'Default or TechPreviewNoUpgrade').default('Default'),
    flag(
      '--unleash-url <url>',
      "an Unleash server's API root; its token goes in UNLEASH_API_TOKEN",
    ).argParser(httpUrl),
    flag('--unleash-interval <duration>', 'how often Unleash is asked').argParser(duration).default('15s'),
    flag('--listen <host:port>', 'where /healthz, /readyz and /metrics are served')
      .argParser(address)
      .default('127.0.0.1:8080'),
    booleanFlag('--leader-elect', 'act only while holding a Lease', true),
    flag('--shards <n>', 'spread clusters over this many Leases, and so over replicas')
      .argParser(count)
      .default(1),
    flag('--max-upgrading <n>', 'clusters that may change their Karpenter version at once')
      .argParser(count)
      .default(5),
    flag(
      '--max-rolling <n>',
      'clusters in which a policy may replace nodes at once: a number or a percentage',
    )
      .argParser(countOrShare)
      .default('10%'),
    flag('--deletion-timeout <duration>', "after this, the operator ends a deleted cluster's machines itself")
      .argParser(duration)
      .default('15m'),
    flag('--rotation-settle <duration>', 'how long a node class must be still before its token is rotated')
      .argParser(duration)
      .default('60s'),
    flag(
      '--trial-interval <duration>',
      'the wait for the first trial launch from a class whose machines do not join',
    )
      .argParser(duration)
      .default('5m'),
    flag('--outage-limit <duration>', 'how long Karpenter can go on without the operator, from 12m to 1h')
      .argParser(outageLimit)
      .default('1h'),
    flag(
      '--hibernation-deadline <duration>',
      "how long a hibernating cluster's nodes wait for PodDisruptionBudgets",
    )
      .argParser(duration)
      .default('30m'),
    flag('--log-level <level>', 'the least severe level to log')
      .choices(['debug', 'info', 'warn', 'error'])
      .default('info'),
  ];
}

export function milliseconds(text: string): number {
  return parseDuration(text) ?? 0;
}

export function hostAndPort(text: string): { host: string | undefined; port: number } {
  const [, bracketed, plain, port] = /^(?:\[([0-9a-f:]+)\]|([-\w.]*)):(\d{1,5})$/i.exec(text) ?? [];
  if (port === undefined || Number(port) > 65_535)
    throw new InvalidArgumentError('Give host:port, such as 127.0.0.1:8080.');
  return { host: bracketed ?? (plain || undefined), port: Number(port) };
}

function address(text: string): string {
  hostAndPort(text);
  return text;
}

function duration(text: string): string {
  // A bare number would be read as milliseconds, which nobody means.
  if (/^(\d+(\.\d+)?(ms|s|m|h))+$/.test(text) && milliseconds(text) > 0) return text;
  throw new InvalidArgumentError('Give a duration above zero with its unit, such as 90s or 15m.');
}

/** An API server issues no token for less than ten minutes, and still accepts one a minute after its end. */
function outageLimit(text: string): string {
  const minutes = milliseconds(duration(text)) / 60_000;
  if (minutes >= 12 && minutes <= 60) return text;
  throw new InvalidArgumentError('Give a duration from 12m to 1h.');
}

function count(text: string): number {
  if (/^[1-9]\d{0,5}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Give a whole number above zero.');
}

function countOrShare(text: string): string {
  if (/^([1-9]\d{0,5}|[1-9]\d?%|100%)$/.test(text)) return text;
  throw new InvalidArgumentError('Give a whole number above zero, or a percentage such as 10%.');
}

function boolean(text: string): boolean {
  const value = parseBool(text);
  if (value !== undefined) return value;
  throw new InvalidArgumentError('Give true or false.');
}

function dnsLabel(text: string): string {
  if (/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(text)) return text;
  throw new InvalidArgumentError('Give lower-case letters, digits and dashes.');
}

function httpUrl(text: string): string {
  if (URL.canParse(text) && /^https?:\/\//.test(text)) return text;
  // Not an InvalidArgumentError, which quotes the value, and so any password in it.
  throw new Error('--unleash-url is not an http or https URL');
}

function collect(text: string, earlier: string[] = []): string[] {
  return [...earlier, text];
}
