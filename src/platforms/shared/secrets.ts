import * as z from 'zod';
import { ConditionError } from '../../contracts/condition-error.ts';
import { parseInlineKubeconfig, type InlineKubeconfig } from '../../kube/kubeconfig/inline.ts';
import type { Identified } from '../../kube/objects/metadata.ts';
import { keyOf, type Ref } from '../../kube/objects/resources.ts';
import type { NamedWatches } from '../../kube/runtime/named-watches.ts';
import { messageOf } from '../../util/errors.ts';
import { memoize } from '../../util/memoize.ts';
import { Base64Text } from '../../util/schemas.ts';

export const OptionalText = z.optional(Base64Text);

type Secret<Key extends string> = Identified & { data: Partial<Record<Key, string>> };
type Secrets<Key extends string> = Pick<NamedWatches<Secret<Key>>, 'get'>;
/** Throws ConditionError while there is no usable kubeconfig. */
type KubeconfigReader<Key extends string> = (secrets: Secrets<Key>, ref: Ref) => Promise<InlineKubeconfig>;

/** Makes a reader for the guest's kubeconfig under this key of a Secret. The kubeconfig is untrusted input. */
export function kubeconfigReader<Key extends string>(key: Key): KubeconfigReader<Key> {
  const parse = memoize(({ metadata, data }: Secret<Key>): InlineKubeconfig | ConditionError => {
    try {
      return parseInlineKubeconfig(data[key] ?? '');
    } catch (error) {
      const message = `the kubeconfig in Secret ${keyOf(metadata)} is refused: ${messageOf(error)}`;
      return new ConditionError('KubeconfigRefused', message);
    }
  });
  return async (secrets, ref) => {
    const secret = await secrets.get(ref);
    if (!secret?.data[key])
      throw new ConditionError('ControlPlaneNotReady', `Secret ${keyOf(ref)} has no kubeconfig yet`);
    const parsed = parse(secret);
    if (parsed instanceof ConditionError) throw parsed;
    return parsed;
  };
}
