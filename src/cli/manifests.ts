import { installation, installedCrds } from '../install/installation.ts';
import { yamlStream } from '../install/yaml.ts';
import { hostAndPort, operatorFlags, type OperatorFlags } from './flags.ts';
import { checkOperatorFlags } from './operator-settings.ts';

export interface ManifestsFlags extends OperatorFlags {
  image: string;
  crdsOnly: boolean;
  monitoring: boolean;
}

/** The Deployment always sets these two flags itself. */
const OWN_FLAGS = ['namespace', 'listen'];
const ALL_ADDRESSES = [undefined, '0.0.0.0', '::'];

export function manifests(flags: ManifestsFlags): void {
  checkOperatorFlags(flags);
  if (!/^\S+$/.test(flags.image))
    throw new Error('--image needs a reference, such as example.com/autoprovision:1');
  const changed = changedFlags(flags);
  const { host, port } = hostAndPort(flags.listen);
  if (port === 0 || (changed.has('listen') && !ALL_ADDRESSES.includes(host))) {
    throw new Error("--listen takes only a port here, such as :9090: probes come to the pod's own address");
  }
  const args = [...changed]
    .filter(([name]) => !OWN_FLAGS.includes(name))
    .flatMap(([name, values]) => values.map((value) => `--${name}=${value}`));
  process.stdout.write(yamlStream(flags.crdsOnly ? installedCrds() : installation({ ...flags, port, args })));
}

/** The flags of `run` that are not at their default, by name. */
function changedFlags(flags: OperatorFlags): Map<string, string[]> {
  const changed = new Map<string, string[]>();
  for (const option of operatorFlags()) {
    const value = flags[option.attributeName() as keyof OperatorFlags];
    if (value !== option.defaultValue) changed.set(option.name(), [value].flat().map(String));
  }
  return changed;
}
