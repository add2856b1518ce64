import { stringify } from 'yaml';
import { ourCrds } from '../api/crds.ts';
import { installation } from '../install/installation.ts';
import type { OperatorFlags } from './flags.ts';

export interface ManifestsFlags extends OperatorFlags {
  image: string;
  crdsOnly: boolean;
}

export function manifests(flags: ManifestsFlags): void {
  const objects = flags.crdsOnly ? ourCrds() : installation(flags.namespace);
  // Kubernetes reads YAML 1.1, in which an unquoted `on` is a boolean.
  const documents = objects.map((object) =>
    stringify(object, { version: '1.1', aliasDuplicateObjects: false }),
  );
  process.stdout.write(documents.join('---\n'));
}
