import { stringify, type ToStringOptions } from 'yaml';

export function yamlStream(documents: object[], style: ToStringOptions = {}): string {
  // Kubernetes reads YAML 1.1, in which an unquoted `on` is a boolean.
  const options = { version: '1.1', aliasDuplicateObjects: false, ...style } as const;
  return documents.map((document) => stringify(document, options)).join('---\n');
}
