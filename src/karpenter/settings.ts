import type { Settings } from '../api/settings.ts';
import type { Provider } from '../contracts/provider.ts';
import { checkVariables } from './crashes.ts';
import { COMMON_ENV } from './environment.ts';

/** The variables are stored in an annotation, and an object's annotations are at most 256 KiB together. */
const MAX_ENV_KIB = 224;
/** Names are joined with commas and equals signs into one variable. */
const GATE_NAME = /^\w+$/;
const RESOURCE_NAME = /^[-\w./]+$/;

/** Throws if a policy's settings for Karpenter's pod are invalid in a way that the CRD cannot check. */
export function checkKarpenterSettings({ karpenter = {} }: Settings, providers: Provider[]): void {
  const { env = [], featureGates = {}, resources } = karpenter;
  const reserved = [...Object.keys(COMMON_ENV), ...providers.flatMap((provider) => provider.reservedEnv)];
  for (const { name, value } of env) {
    if (reserved.includes(name))
      throw new Error(`karpenter.env sets ${name}, which only the operator may set`);
    if (value.includes('\0'))
      throw new Error(`karpenter.env gives ${name} a NUL, which no variable can hold`);
  }
  if (Buffer.byteLength(JSON.stringify(env)) > MAX_ENV_KIB * 1024) {
    throw new Error(`karpenter.env is larger than ${MAX_ENV_KIB} KiB`);
  }
  checkVariables(karpenter, providers);
  checkNames('featureGates', featureGates, GATE_NAME);
  checkNames('resources', { ...resources?.requests, ...resources?.limits }, RESOURCE_NAME);
}

function checkNames(field: string, values: object, pattern: RegExp): void {
  const odd = Object.keys(values).find((name) => !pattern.test(name));
  if (odd !== undefined)
    throw new Error(`karpenter.${field} has ${JSON.stringify(odd)}, which is not a name`);
}
