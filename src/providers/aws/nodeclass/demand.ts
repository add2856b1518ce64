// Which shims a guest's node classes get. Pure.
import { BASE_SHIM, type ShimDemand, type ShimRequest } from '../../../contracts/bootstrap.ts';
import { ConditionError, orConditionError } from '../../../contracts/condition-error.ts';
import type { NodeClass } from './node-class.ts';
import { BASE_REQUEST, shimRequest } from './shim-request.ts';
import { baseSpec } from './spec.ts';

/** Each shim makes the platform generate and serve a payload, so their number is capped. */
const MAX_EXTRA_SHIMS = 8;

/** Returns each class's request by name, except for classes being deleted. If shims run out, the oldest classes win. */
export function requestsOf(
  classes: NodeClass[],
  mayHave: (shim: string) => boolean,
): Map<string, ShimRequest | ConditionError> {
  const granted = new Set([BASE_SHIM]);
  const requestOf = (nodeClass: NodeClass): ShimRequest => {
    const request = shimRequest(baseSpec(nodeClass).kubelet, nodeClass.pinnedVersion);
    if (!granted.has(request.id) && granted.size > MAX_EXTRA_SHIMS) {
      const message = `at most ${MAX_EXTRA_SHIMS} combinations of spec.kubelet and version are served`;
      throw new ConditionError('TooManyShims', message);
    }
    if (!granted.has(request.id) && !mayHave(request.id)) {
      const message =
        'spec.kubelet and versions have changed too often; one new combination is served a minute';
      throw new ConditionError('TooManyShims', message, { retry: true });
    }
    granted.add(request.id);
    return request;
  };
  const oldestFirst = classes
    .filter(({ deleting }) => !deleting)
    .sort((a, b) => a.createdAt - b.createdAt || (a.metadata.name < b.metadata.name ? -1 : 1));
  return new Map(
    oldestFirst.map((nodeClass) => [nodeClass.metadata.name, orConditionError(() => requestOf(nodeClass))]),
  );
}

export function demandOf(classes: NodeClass[], mayHave: (shim: string) => boolean): ShimDemand {
  const granted = [...requestsOf(classes, mayHave).values()].flatMap((request) =>
    request instanceof ConditionError ? [] : request,
  );
  const distinct = new Map([BASE_REQUEST, ...granted].map((request) => [request.id, request]));
  const inUse = new Set(classes.flatMap(({ injected }) => injected?.shim ?? []));
  // `inUse` is capped too, since it comes from an annotation that a tenant can write.
  return { requests: [...distinct.values()], inUse: [...inUse].slice(0, MAX_EXTRA_SHIMS + 1) };
}
