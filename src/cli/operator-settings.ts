import { MAX_SHARDS } from '../election/shards.ts';
import { parseFeatureGates } from '../gates/flag.ts';
import { Registry, type GateValues } from '../gates/registry.ts';
import type { OperatorFlags } from './flags.ts';

export interface OperatorGates {
  registry: Registry;
  featureSet: GateValues;
  flag: GateValues;
}

/** Checks what no single flag's parser can. `manifests` calls it too, and so refuses whatever `run` would. */
export function checkOperatorFlags(flags: OperatorFlags): OperatorGates {
  if (flags.shards > MAX_SHARDS) throw new Error(`--shards can be at most ${MAX_SHARDS}`);
  if (flags.shards > 1 && !flags.leaderElect) throw new Error('--shards needs leader election');
  const registry = Registry.load();
  return {
    registry,
    featureSet: registry.featureSet(flags.featureSet),
    flag: parseFeatureGates(flags.featureGates ?? [], registry),
  };
}
