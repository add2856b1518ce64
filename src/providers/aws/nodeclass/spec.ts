// Computes the spec that a node class should have. Pure.
import type { Settings } from '../../../api/settings.ts';
import { withoutToken } from '../../../bootstrap/token.ts';
import type { Bootstrap } from '../../../contracts/bootstrap.ts';
import type { HostedCluster } from '../../../contracts/cluster.ts';
import { ConditionError } from '../../../contracts/condition-error.ts';
import { digest } from '../../../util/digest.ts';
import { sameJson } from '../../../util/json.ts';
import { MAX_USER_DATA_BYTES } from '../delivery.ts';
import { byID, identityOf, withDefaults } from './defaults.ts';
import type { ClassSpec, Injected, NodeClass } from './node-class.ts';
import { mergeTags } from './tags.ts';

export interface ClassInput {
  cluster: HostedCluster;
  settings: Settings;
  shim: string;
  bootstrap: Bootstrap;
}

export interface ClassContent {
  spec: ClassSpec;
  injected: Injected;
}

/** Whether this is our own `default` class, and no tenant has taken it over by applying a manifest. */
export function isBuiltIn(nodeClass: NodeClass): boolean {
  return nodeClass.hasOurLabel && !nodeClass.isDeclared;
}

/** The spec to start from. For our `default` class that is the stored one, so that edits are undone. */
export function baseSpec(nodeClass: NodeClass): ClassSpec {
  return (isBuiltIn(nodeClass) ? nodeClass.injected?.builtIn : undefined) ?? nodeClass.spec;
}

export function defaultClassContent(input: ClassInput): ClassContent {
  // These defaults are spelt out, because the API server would add them and the spec would look edited.
  const metadataOptions = {
    httpEndpoint: 'enabled',
    httpProtocolIPv6: 'disabled',
    httpPutResponseHopLimit: 1,
    httpTokens: 'required',
  };
  return render({ metadataOptions }, undefined, true, input);
}

export function classContent(nodeClass: NodeClass, input: ClassInput): ClassContent {
  const wanted = render(baseSpec(nodeClass), nodeClass.injected, isBuiltIn(nodeClass), input);
  const { userData } = nodeClass.spec;
  const keepToken = (): ClassContent => ({
    spec: { ...wanted.spec, userData },
    injected: {
      ...wanted.injected,
      tokenExpiresAt: nodeClass.injected?.tokenExpiresAt ?? wanted.injected.tokenExpiresAt,
    },
  });
  if (userData === wanted.spec.userData) return keepToken();
  // A new token is never written together with another change. If that change is an undo, no node should drift.
  const sameContent = userData !== undefined && contentDigest(userData) === wanted.injected.content;
  return sameContent && !sameJson(keepToken().spec, nodeClass.spec) ? keepToken() : wanted;
}

/** While the cluster is paused through its platform, a class with nodes gets a new token and no other change. */
export function frozenContent({ spec, injected }: NodeClass, { bootstrap }: ClassInput): ClassContent {
  const { userData, tokenExpiresAt } = bootstrap;
  if (contentDigest(userData) !== injected?.content) {
    const message = 'its new userdata would replace nodes, and waits for the pause to end';
    throw new ConditionError('PlatformPaused', message);
  }
  if (userData === spec.userData) return { spec, injected };
  return { spec: { ...spec, userData }, injected: { ...injected, tokenExpiresAt } };
}

function render(
  base: ClassSpec,
  previous: Injected | undefined,
  builtIn: boolean,
  input: ClassInput,
): ClassContent {
  const { userData, tokenExpiresAt, imageIDs } = input.bootstrap;
  const size = Buffer.byteLength(userData);
  if (size > MAX_USER_DATA_BYTES) {
    const message = `the userdata is ${size} bytes, and EC2 allows ${MAX_USER_DATA_BYTES}`;
    throw new ConditionError('UserDataTooLarge', message);
  }
  const { identity, filledProfile } = identityOf(base, previous, input);
  const {
    userData: oldUserData,
    amiFamily,
    amiSelectorTerms,
    ...filled
  } = { ...withDefaults(base, input), ...identity };
  const { tags, added } = mergeTags(base.tags ?? {}, previous?.tags ?? [], input.cluster);
  return {
    spec: {
      ...filled,
      tags,
      userData,
      amiFamily: 'Custom',
      amiSelectorTerms: byID('imageIDs', imageIDs.length > 0 ? imageIDs : input.settings.aws?.imageIDs),
    },
    injected: {
      shim: input.shim,
      content: contentDigest(userData),
      tokenExpiresAt,
      tags: added,
      filledProfile,
      builtIn: builtIn ? filled : undefined,
    },
  };
}

export function contentDigest(userData: string): string {
  return digest(withoutToken(userData));
}
