// Which of our annotations mean something on which kind. Any other is most likely misspelt, and is pointed out.
import { admissionPolicy, cel, matching } from '../kube/objects/admission.ts';
import type { Manifest, Resource } from '../kube/objects/resources.ts';
import { ANNOTATIONS } from './names.ts';

/** Also matches near misses of our prefix, such as `autoprovision.io/`. It is valid in CEL too. */
const LOOKS_OURS = /^autoprov[^/]*\//;
const IS_IGNORED = 'is ignored, since autoprovision knows none of that name here: check its spelling';

export const ON_AUTOPROVISIONERS: string[] = [
  ANNOTATIONS.acknowledge,
  ANNOTATIONS.released,
  ANNOTATIONS.leftInGuest,
];
export const ON_NODE_CLASSES = Object.values<string>(ANNOTATIONS).filter(
  (key) => !ON_AUTOPROVISIONERS.includes(key),
);

/** The annotations that are ours, or look like it. */
export function onlyOurs(annotations: Record<string, string>): Record<string, string> {
  return Object.fromEntries(Object.entries(annotations).filter(([key]) => LOOKS_OURS.test(key)));
}

/** A sentence about the first annotation that looks like ours and is not `known`, if there is one. */
export function unknownAnnotation(annotations: Record<string, string>, known: string[]): string | undefined {
  const key = Object.keys(onlyOurs(annotations)).find((each) => !known.includes(each));
  return key && `annotation ${key} ${IS_IGNORED}`;
}

/** Gives the same warning at once to whoever writes a node class. */
export function annotationPolicy({ apiVersion, plural }: Resource, known: string[]): Manifest[] {
  const [group = ''] = apiVersion.split('/');
  const unknown = `object.metadata.?annotations.orValue({}).filter(key, key.matches(${cel(LOOKS_OURS.source)}) && !(key in ${cel(known)}))`;
  return admissionPolicy('autoprovision-annotations', 'Warn', {
    matchConstraints: matching(group, plural, ['CREATE', 'UPDATE']),
    variables: [{ name: 'unknown', expression: unknown }],
    validations: [
      {
        expression: 'size(variables.unknown) == 0',
        messageExpression: `'annotation ' + variables.unknown[0] + ' ' + ${cel(IS_IGNORED)}`,
      },
    ],
  });
}
