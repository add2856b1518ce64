import * as z from 'zod';
import { ConditionError } from '../../contracts/condition-error.ts';
import { parseInlineKubeconfig, type InlineKubeconfig } from '../../kube/kubeconfig/inline.ts';
import type { Identified } from '../../kube/objects/metadata.ts';
import { keyOf, type Ref } from '../../kube/objects/resources.ts';
import type { NamedWatches } from '../../kube/runtime/named-watches.ts';
import { messageOf } from '../../util/errors.ts';
import { Base64Text } from '../../util/schemas.ts';

export const OptionalText = z.optional(Base64Text);

const parsedKubeconfigs = new WeakMap<Identified, InlineKubeconfig | ConditionError>();

/** A guest's kubeconfig, which is untrusted input. Throws ConditionError while there is none to use. */
export async function guestKubeconfig<Key extends string>(
  secrets: Pick<NamedWatches<Identified & { data: Partial<Record<Key, string>> }>, 'get'>,
  ref: Ref,
  key: Key,
): Promise<InlineKubeconfig> {
  const where = `Secret ${keyOf(ref)}`;
  const secret = await secrets.get(ref);
  const text = secret?.data[key];
  if (!text) throw new ConditionError('ControlPlaneNotReady', `${where} has no kubeconfig yet`);
  const parsed = parsedKubeconfigs.get(secret) ?? parseOrRefuse(text, where);
  parsedKubeconfigs.set(secret, parsed);
  if (parsed instanceof ConditionError) throw parsed;
  return parsed;
}

function parseOrRefuse(text: string, where: string): InlineKubeconfig | ConditionError {
  try {
    return parseInlineKubeconfig(text);
  } catch (error) {
    return new ConditionError(
      'KubeconfigRefused',
      `the kubeconfig in ${where} is refused: ${messageOf(error)}`,
    );
  }
}
