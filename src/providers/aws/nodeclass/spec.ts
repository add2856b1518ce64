// Computes the spec that a node class should have. Pure.
import type { Settings } from '../../../api/settings.ts';
import { hasSameConfig, withoutToken } from '../../../bootstrap/token.ts';
import type { Bootstrap } from '../../../contracts/bootstrap.ts';
import type { HostedCluster } from '../../../contracts/cluster.ts';
import { ConditionError } from '../../../contracts/condition-error.ts';
import { digest } from '../../../util/digest.ts';
import { sameJson } from '../../../util/json.ts';
import { MAX_USER_DATA_BYTES } from '../delivery.ts';
import { byID, currentOffers, withDefaults } from './defaults.ts';
import { imageIDsOf } from './deferral.ts';
import { PROFILE, TAGS } from './fields.ts';
import { fingerprint } from './fingerprint.ts';
import { isIncomplete } from './incomplete.ts';
import {
  PLACEHOLDER_IMAGES,
  type ClassSpec,
  type Injected,
  type NodeClass,
  type Supplied,
} from './node-class.ts';
import { NOTHING_SUPPLIED, suppliedTo, withOffers, type Offer } from './supplied.ts';

export interface ClassInput {
  cluster: HostedCluster;
  settings: Settings;
  shim: string;
  bootstrap: Bootstrap;
  /** A change of the platform's must not make nodes drift by itself. */
  isDeferred?: boolean;
}

export interface ClassContent {
  spec: ClassSpec;
  injected: Injected;
  change?: Change | undefined;
  /** The change counts as ours only because the replacement of the class's nodes is deferred. */
  isDeferred?: boolean;
}

/**
 * How wanted content differs from the class, where that must replace no node.
 * `ours`: all of the difference is our doing.
 * `refill`: it puts back fields that a client has removed, and the spec is then exactly as it was before.
 */
export type Change = 'ours' | 'refill';

/** What a class is computed from. */
interface Start {
  /** Undefined for a class that does not exist yet. */
  nodeClass?: NodeClass;
  base: ClassSpec;
  isBuiltIn: boolean;
  supplied: Supplied;
  declared: string[];
}

type UserDataValues = Pick<Bootstrap, 'userData' | 'tokenExpiresAt' | 'revision'>;

/** What we put into a class. */
interface Values extends UserDataValues {
  offers: Offer[];
  poolProfile: string | undefined;
  /** Default: those of the shim or the settings. */
  images?: unknown;
}

/** Whether this is our own `default` class, and no tenant has taken it over by applying a manifest. */
export function isBuiltIn(nodeClass: NodeClass): boolean {
  return nodeClass.hasOurLabel && !nodeClass.isDeclared;
}

/** The spec to start from. For our `default` class that is the stored one, so that edits are undone. */
export function baseSpec(nodeClass: NodeClass): ClassSpec {
  return (isBuiltIn(nodeClass) ? nodeClass.injected?.builtIn : undefined) ?? nodeClass.spec;
}

/**
 * The kubelet settings that the tenant asks for. The reserves that we supply are left out: they only tell Karpenter
 * what the kubelet does anyway, and must not change the class's shim.
 */
export function ownKubelet(nodeClass: NodeClass): ClassSpec['kubelet'] {
  const base = baseSpec(nodeClass);
  const { kubelet } = withOffers(base, [], suppliedTo(nodeClass)).spec;
  return Object.fromEntries(Object.entries(kubelet ?? {}).filter(([, value]) => value !== undefined));
}

export function defaultClassContent(input: ClassInput): ClassContent {
  // These defaults are spelt out, because the API server would add them and the spec would look edited.
  const metadataOptions = {
    httpEndpoint: 'enabled',
    httpProtocolIPv6: 'disabled',
    httpPutResponseHopLimit: 1,
    httpTokens: 'required',
  };
  const start = { base: { metadataOptions }, isBuiltIn: true, supplied: NOTHING_SUPPLIED, declared: [] };
  return render(start, latestValues(start, input), input);
}

/**
 * The next content of a class. Unless the platform would replace its own nodes too, it is one of two things, never
 * both at once: the repair of what a tenant's edit has removed or overwritten, or else the changes that are ours.
 */
export function classContent(nodeClass: NodeClass, input: ClassInput): ClassContent {
  const { spec, injected } = nodeClass;
  const start = startOf(nodeClass);
  const latest = latestValues(start, input);
  const isDeferred = input.isDeferred === true && isPlatformsChange(nodeClass, input);
  if (!injected || !(isDeferred || keepsNodes(nodeClass, input))) return render(start, latest, input);

  // The repair is written at once and alone. If it undoes the edit, the class gets back the hash that its nodes have.
  const images = isDeferred ? spec.amiSelectorTerms : undefined;
  const repaired = render(start, { ...earlierValues(nodeClass, start, latest), images }, input);
  if (!sameJson(repaired.spec, spec)) return { ...repaired, change: kindOfRepair(nodeClass, repaired) };
  return { ...render(start, latest, input), change: 'ours', isDeferred };
}

/** Whether nodes would drift for what the shim now gives, although the tenant has asked for no other shim. */
function isPlatformsChange(nodeClass: NodeClass, input: ClassInput): boolean {
  const { spec, injected } = nodeClass;
  const isIntact = spec.userData !== undefined && contentDigest(spec.userData) === injected?.content;
  if (!isIntact || injected.shim !== input.shim || sameJson(spec.amiSelectorTerms, PLACEHOLDER_IMAGES))
    return false;
  const next = imagesOf(input.bootstrap, input.settings).map(({ id }) => id);
  return !keepsNodes(nodeClass, input) || imageIDsOf(spec).some((id) => !next.includes(id));
}

/** While the cluster is paused through its platform, a class with nodes gets new userdata and no other change. */
export function frozenContent(nodeClass: NodeClass, input: ClassInput): ClassContent {
  const { spec, injected } = nodeClass;
  if (!injected || !keepsNodes(nodeClass, input)) {
    const message = 'its new userdata would replace nodes, and waits for the pause to end';
    throw new ConditionError('PlatformPaused', message);
  }
  if (spec.userData === undefined) return classContent(nodeClass, input);
  const { userData, tokenExpiresAt, revision } = userDataValues(nodeClass, input);
  if (userData === spec.userData) return { spec, injected };
  const next = { ...spec, userData };
  const notes = { content: contentDigest(userData), tokenExpiresAt, revision, complete: completeNote(next) };
  return { spec: next, injected: { ...injected, ...notes }, change: 'ours' };
}

/** Whether running nodes may stay as they are when the class gets the shim's current userdata. */
function keepsNodes({ spec, injected }: NodeClass, { shim, bootstrap, settings }: ClassInput): boolean {
  const content = contentDigest(bootstrap.userData);
  if (spec.userData === undefined) return content === injected?.content;
  const present = contentDigest(spec.userData);
  if (present === content) return true;
  if (present !== injected?.content) return false;
  if (hasSameConfig(spec.userData, bootstrap.userData)) return true;
  // The configuration is new. That is our doing if we have revised the shim, and its release has stayed the same.
  const isRevised = (injected.revision ?? 0) < (bootstrap.revision ?? 0) && injected.shim === shim;
  const images: unknown[] = Array.isArray(spec.amiSelectorTerms) ? spec.amiSelectorTerms : [];
  return isRevised && sameJson(images[0], imagesOf(bootstrap, settings)[0]);
}

function kindOfRepair(nodeClass: NodeClass, repaired: ClassContent): Change | undefined {
  const [before, after] = [nodeClass.injected?.complete, repaired.injected.complete];
  if (!isIncomplete(nodeClass) || before?.fingerprint !== after?.fingerprint) return undefined;
  // The token is gone with the userdata, and the platform may have issued another since.
  if (before?.userData !== after?.userData) return 'ours';
  // Karpenter may have hashed an edit of our own class that the repair undoes too, and must then be free to go back.
  return isBuiltIn(nodeClass) ? undefined : 'refill';
}

function startOf(nodeClass: NodeClass): Start {
  const builtIn = isBuiltIn(nodeClass);
  const supplied = suppliedTo(nodeClass);
  const declared = builtIn ? [] : nodeClass.declared;
  return { nodeClass, base: baseSpec(nodeClass), isBuiltIn: builtIn, supplied, declared };
}

function latestValues({ nodeClass, base }: Start, input: ClassInput): Values {
  const chosen = input.settings.aws?.instanceProfile;
  // Without a setting, a class stays with the profile that it found first, however the cluster's other pools change.
  const known = nodeClass && base.instanceProfile ? knownPoolProfile(nodeClass) : undefined;
  const poolProfile = chosen ? undefined : (known ?? input.cluster.aws?.instanceProfile);
  const profile = base.role ? undefined : (chosen ?? poolProfile);
  return { ...userDataValues(nodeClass, input), poolProfile, offers: currentOffers(input, profile) };
}

function knownPoolProfile({ injected, spec }: NodeClass): string | undefined {
  // Version 0.1.0 kept whichever profile it had filled in.
  if (injected?.filledProfile && !injected.supplied) return (injected.builtIn ?? spec).instanceProfile;
  return injected?.poolProfile;
}

function userDataValues(nodeClass: NodeClass | undefined, { bootstrap }: ClassInput): UserDataValues {
  const { userData, tokenExpiresAt } = bootstrap;
  // The platform needs a moment to act on a revised shim, so a revision counts only with the userdata that it brings.
  const { spec, injected } = nodeClass ?? {};
  const isUnchanged = injected !== undefined && hasSameConfig(spec?.userData ?? '', userData);
  return { userData, tokenExpiresAt, revision: isUnchanged ? injected.revision : bootstrap.revision };
}

/** The values that the class already has, or had until a tenant removed them. */
function earlierValues({ spec, injected }: NodeClass, { base, supplied }: Start, latest: Values): Values {
  const enforced = new Set(latest.offers.filter((offer) => offer.enforced).map(({ field }) => field));
  const taken = new Set(supplied.taken);
  const offers = Object.entries(supplied.offered)
    .filter(([field]) => field !== PROFILE || !base.role)
    .map(([field, value]) => ({ field, value, enforced: enforced.has(field) && taken.has(field) }));
  // A class cannot do without a profile, so one whose role was just removed gets it now.
  const needsProfile = !base.instanceProfile && !(PROFILE in supplied.offered);
  const profile = latest.offers.filter(({ field }) => field === PROFILE && needsProfile);
  const kept = injected &&
    spec.userData !== undefined && {
      userData: spec.userData,
      tokenExpiresAt: injected.tokenExpiresAt,
      revision: injected.revision,
    };
  return { ...latest, ...kept, offers: [...offers, ...profile] };
}

function render(start: Start, values: Values, input: ClassInput): ClassContent {
  const { userData, tokenExpiresAt, revision, poolProfile, offers } = values;
  const size = Buffer.byteLength(userData);
  if (size > MAX_USER_DATA_BYTES) {
    const message = `the userdata is ${size} bytes, and EC2 allows ${MAX_USER_DATA_BYTES}`;
    throw new ConditionError('UserDataTooLarge', message);
  }
  // Our profile gives way to a role in any case, since a class may not have both.
  const declared = start.declared.filter((field) => field !== PROFILE || !start.base.role);
  const { spec: filled, supplied } = withOffers(start.base, offers, start.supplied, declared);
  if (!filled.role && !filled.instanceProfile) {
    const message = 'aws.instanceProfile is not set, and the cluster has no NodePool to take it from';
    throw new ConditionError('InstanceProfileMissing', message);
  }
  const { userData: oldUserData, amiFamily, amiSelectorTerms, ...rest } = withDefaults(filled, input);
  const spec = {
    ...rest,
    userData,
    amiFamily: 'Custom',
    amiSelectorTerms: values.images ?? imagesOf(input.bootstrap, input.settings),
  };
  const takenTags = supplied.taken.filter((field) => field.startsWith(`${TAGS}.`));
  return {
    spec,
    injected: {
      shim: input.shim,
      content: contentDigest(userData),
      tokenExpiresAt,
      revision,
      complete: completeNote(spec),
      supplied,
      poolProfile,
      tags: takenTags.map((field) => field.slice(TAGS.length + 1)),
      filledProfile: supplied.taken.includes(PROFILE),
      builtIn: start.isBuiltIn ? { ...rest, tags: undefined } : undefined,
    },
  };
}

function imagesOf({ imageIDs }: Bootstrap, { aws }: Settings): { id: string }[] {
  return byID('imageIDs', imageIDs.length > 0 ? imageIDs : aws?.imageIDs);
}

function completeNote(spec: ClassSpec): Injected['complete'] {
  return { fingerprint: fingerprint(spec), userData: digest(spec.userData) };
}

export function contentDigest(userData: string): string {
  return digest(withoutToken(userData));
}
