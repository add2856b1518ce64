// Which shims a guest's node classes get. Pure.
import { BASE_SHIM, type ShimDemand, type ShimRequest } from '../../../contracts/bootstrap.ts';
import type { Claim } from '../../../contracts/claim.ts';
import { ConditionError, orConditionError } from '../../../contracts/condition-error.ts';
import { isJoining } from '../../../karpenter/claims.ts';
import { HASH, type NodeClass } from './node-class.ts';
import { BASE_REQUEST, shimRequest } from './shim-request.ts';
import { isRecord } from '../../../util/json.ts';
import { baseSpec, ownKubelet, type ClassContent } from './spec.ts';

/** Each shim makes the platform generate and serve a payload, so their number is capped. */
const MAX_EXTRA_SHIMS = 8;

/** A tenant who edits a class again and again keeps no more of its earlier shims than this. */
const MAX_EARLIER_SHIMS = 4;

/**
 * Returns each class's request by name, except for classes being deleted. If shims run out, a class that is in use
 * keeps the one that it has, and the others are served in the order given.
 */
export function requestsOf(
  classes: NodeClass[],
  isInUse: (nodeClass: NodeClass) => boolean,
  mayHave: (shim: string) => boolean,
): Map<string, ShimRequest | ConditionError> {
  const asked = classes
    .filter(({ deleting }) => !deleting)
    .map((nodeClass) => {
      const request = orConditionError(() => requestOfClass(nodeClass));
      const hasIt = !(request instanceof ConditionError) && request.id === nodeClass.injected?.shim;
      return { name: nodeClass.metadata.name, request, keepsIt: hasIt && isInUse(nodeClass) };
    })
    .sort((a, b) => Number(b.keepsIt) - Number(a.keepsIt));

  const granted = new Set([BASE_SHIM]);
  const grant = (request: ShimRequest | ConditionError): ShimRequest | ConditionError => {
    if (request instanceof ConditionError || granted.has(request.id)) return request;
    if (granted.size > MAX_EXTRA_SHIMS) {
      const message = `at most ${MAX_EXTRA_SHIMS} combinations of spec.kubelet, version and profile are served`;
      return new ConditionError('TooManyShims', message);
    }
    if (!mayHave(request.id)) {
      const message =
        'spec.kubelet and versions have changed too often; one new combination is served a minute';
      return new ConditionError('TooManyShims', message, { retry: true });
    }
    granted.add(request.id);
    return request;
  };
  return new Map(asked.map(({ name, request }) => [name, grant(request)]));
}

function requestOfClass(nodeClass: NodeClass): ShimRequest {
  const { pinnedVersion, profile, injected } = nodeClass;
  const own = ownKubelet(nodeClass);
  // A tenant's empty map, such as `systemReserved: {}`, is part of the shim's id. Our entries have since hidden it.
  const emptyMaps = Object.entries(baseSpec(nodeClass).kubelet ?? {})
    .filter(([, value]) => isRecord(value))
    .map(([name]) => [name, {}] as const);
  const withEmptyMaps = shimRequest({ ...Object.fromEntries(emptyMaps), ...own }, pinnedVersion, profile);
  return withEmptyMaps.id === injected?.shim ? withEmptyMaps : shimRequest(own, pinnedVersion, profile);
}

export function demandOf(classes: NodeClass[], requests: ReturnType<typeof requestsOf>): ShimDemand {
  const granted = [...requests.values()].flatMap((request) =>
    request instanceof ConditionError ? [] : request,
  );
  const distinct = new Map([BASE_REQUEST, ...granted].map((request) => [request.id, request]));
  const current = classes.flatMap(({ injected }) => injected?.shim ?? []);
  const earlier = classes.flatMap(({ injected }) => injected?.earlierShims ?? []);
  const inUse = [...new Set([...current, ...earlier])].filter((id) => !distinct.has(id));
  // `inUse` is capped too, since it comes from an annotation that a tenant can write.
  return { requests: [...distinct.values()], inUse: inUse.slice(0, MAX_EXTRA_SHIMS + 1) };
}

/**
 * Removing a shim revokes its token at once. So when a class moves to another shim, it names the old one for as long
 * as a machine may boot from it. `isSettled` says that Karpenter has had time to see the class as it is.
 */
export function withEarlierShims(
  wanted: ClassContent,
  { injected, hash }: NodeClass,
  claims: Claim[],
  isSettled: boolean,
): ClassContent {
  if (!injected) return wanted;
  const isBooting = claims.some((claim) => isJoining(claim) && claim.annotations[HASH] !== hash);
  const kept = isBooting || !isSettled ? (injected.earlierShims ?? []) : [];
  const earlier = [...new Set([...kept, injected.shim])]
    .filter((id) => id !== wanted.injected.shim && id !== BASE_SHIM)
    .slice(-MAX_EARLIER_SHIMS);
  return {
    ...wanted,
    injected: { ...wanted.injected, earlierShims: earlier.length > 0 ? earlier : undefined },
  };
}
