import * as z from 'zod';
import { Blocked } from '../../contracts/blocked.ts';
import { messageOf } from '../../kube/errors.ts';
import { parseInlineKubeconfig, type InlineKubeconfig } from '../../kube/inline-kubeconfig.ts';
import type { NamedWatches } from '../../kube/named-watches.ts';
import { Base64Text, type Identified } from '../../kube/objects.ts';
import { keyOf, type Ref } from '../../kube/resources.ts';

export const OptionalText = z.optional(Base64Text);

const parsedKubeconfigs = new WeakMap<Identified, InlineKubeconfig | Blocked>();

/** A guest's kubeconfig, which is untrusted input. Throws Blocked while there is none to use. */
export async function guestKubeconfig<Key extends string>(
  secrets: Pick<NamedWatches<Identified & { data: Partial<Record<Key, string>> }>, 'get'>,
  ref: Ref,
  key: Key,
): Promise<InlineKubeconfig> {
  const where = `Secret ${keyOf(ref)}`;
  const secret = await secrets.get(ref);
  const text = secret?.data[key];
  if (!text) throw new Blocked('ControlPlaneNotReady', `${where} has no kubeconfig yet`);
  const parsed = parsedKubeconfigs.get(secret) ?? parseOrRefuse(text, where);
  parsedKubeconfigs.set(secret, parsed);
  if (parsed instanceof Blocked) throw parsed;
  return parsed;
}

function parseOrRefuse(text: string, where: string): InlineKubeconfig | Blocked {
  try {
    return parseInlineKubeconfig(text);
  } catch (error) {
    return new Blocked('KubeconfigRefused', `the kubeconfig in ${where} is refused: ${messageOf(error)}`);
  }
}
