import { readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import * as z from 'zod';
import { prefixErrors } from '../util/errors.ts';
import { packagePath } from '../util/package-files.ts';
import { readYamlFile } from '../util/yaml.ts';

export const AUTOPROVISION = 'Autoprovision';

const Gate = z.strictObject({
  name: z.string().regex(/^[A-Z][A-Za-z0-9]*$/, 'must be one CamelCase word'),
  stage: z.enum(['Alpha', 'Beta', 'GA', 'Deprecated']),
  default: z.boolean(),
  /** Only the default may be set. */
  locked: z.boolean().default(false),
  description: z.string(),
});
export type Gate = z.infer<typeof Gate>;

/** The values that one source sets, by gate name. A gate that it does not set is absent. */
export type GateValues = Record<string, boolean>;

/** Names that set every gate of a stage. */
const GROUPS = ['AllAlpha', 'AllBeta'];

const GatesFile = z.strictObject({
  gates: z.array(Gate).refine((gates) => {
    const names = [...GROUPS, ...gates.map((gate) => gate.name)];
    return new Set(names.map((name) => name.toLowerCase())).size === names.length;
  }, 'names must differ by more than case, from each other and from AllAlpha and AllBeta'),
});
const FeatureSetFile = z.strictObject({ featureGates: z.record(z.string(), z.boolean()).nullable() });

/** People write both Autoprovision and AutoProvision. */
export function sameName(name: string, other: string): boolean {
  return name.toLowerCase() === other.toLowerCase();
}

/** The known gates and feature sets. */
export class Registry {
  readonly gates: Gate[];
  readonly #names: string[];
  readonly #featureSets = new Map<string, GateValues>();

  private constructor(gates: Gate[]) {
    this.gates = gates;
    this.#names = [...gates.map((gate) => gate.name), ...GROUPS];
  }

  /** Reads `gates.yaml`, and one feature set from each file in `sets/`. */
  static load(folder = packagePath('featuregates')): Registry {
    const registry = new Registry(readFile(join(folder, 'gates.yaml'), GatesFile).gates);
    const FeatureSet = FeatureSetFile.transform(({ featureGates }) => registry.expand(featureGates ?? {}));
    const files = readdirSync(join(folder, 'sets')).filter((file) => file.endsWith('.yaml'));
    for (const file of files.sort()) {
      registry.#featureSets.set(basename(file, '.yaml'), readFile(join(folder, 'sets', file), FeatureSet));
    }
    return registry;
  }

  get featureSetNames(): string[] {
    return [...this.#featureSets.keys()];
  }

  /** As in OpenShift, the empty name means Default. */
  featureSet(name: string): GateValues {
    for (const [known, values] of this.#featureSets) {
      if (sameName(known, name || 'Default')) return { ...values };
    }
    const known = this.featureSetNames.join(', ');
    throw new Error(`unknown feature set ${JSON.stringify(name)}; known feature sets: ${known}`);
  }

  /** Gives each gate its registered name, and replaces AllAlpha and AllBeta by the gates that they set. */
  expand(values: Record<string, boolean>): GateValues {
    const given = new Map<string, boolean>();
    for (const [spelling, value] of Object.entries(values)) {
      const name = this.canonicalName(spelling);
      if (given.get(name) === !value) {
        throw this.refusal(`feature gate ${name} is set to both true and false, in two spellings`);
      }
      given.set(name, value);
    }

    const expanded: GateValues = {};
    for (const gate of this.gates) {
      if (gate.locked && given.get(gate.name) === !gate.default) {
        throw this.refusal(`feature gate ${gate.name} is locked to ${gate.default}`);
      }
      const ofGroup = gate.locked ? undefined : given.get(`All${gate.stage}`);
      const value = given.get(gate.name) ?? ofGroup;
      if (value !== undefined) expanded[gate.name] = value;
    }
    return expanded;
  }

  canonicalName(spelling: string): string {
    const name = this.#names.find((known) => sameName(known, spelling));
    if (name === undefined) throw this.refusal(`unknown feature gate ${JSON.stringify(spelling)}`);
    return name;
  }

  /** An error that also lists the known gates. */
  refusal(cause: string): Error {
    return new Error(`${cause}; known gates: ${this.#names.join(', ')}`);
  }
}

function readFile<T>(file: string, schema: z.ZodType<T>): T {
  return prefixErrors(`cannot read ${file}`, () => schema.parse(readYamlFile(file)));
}
