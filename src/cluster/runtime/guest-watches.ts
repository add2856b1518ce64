import * as z from 'zod';
import { GUEST_STATUS, MANAGED_SELECTOR } from '../../api/names.ts';
import type { Claim } from '../../contracts/claim.ts';
import { ClaimObject, NodeClaims } from '../../karpenter/claims.ts';
import { LeaseObject } from '../../karpenter/other-karpenter.ts';
import type { KubeClient, Selection } from '../../kube/client/client.ts';
import { Identity } from '../../kube/objects/metadata.ts';
import type { Resource } from '../../kube/objects/resources.ts';
import * as kinds from '../../kube/objects/resources.ts';
import { Cache } from '../../kube/runtime/cache.ts';
import { NodePool, NodePools } from '../../karpenter/node-pools.ts';
import { sameJson } from '../../util/json.ts';

export const MAX_CLAIMS = 20_000;
const MAX_CLAIM_BYTES = 16 * 1024 * 1024;
const MAX_NODE_POOLS = 2000;
const MAX_LABELLED = 100;
/** The Lease of a Karpenter with default settings. Ours has another name. */
const UPSTREAM_LEASE = 'karpenter-leader-election';

export const OWNED_KINDS = [
  kinds.Crds,
  kinds.ServiceAccounts,
  kinds.ClusterRoles,
  kinds.ClusterRoleBindings,
  kinds.Roles,
  kinds.RoleBindings,
  kinds.AdmissionPolicies,
  kinds.AdmissionPolicyBindings,
];

const Owned = z.object({ metadata: Identity.extend({ uid: z.string() }) });

export interface GuestWatchOptions {
  /** The name of the Lease that this provider's Karpenter takes when somebody else installs it. */
  upstreamLease: string | undefined;
  onClaim: (claim: Claim | undefined, previous: Claim | undefined) => void;
  onNodePool: () => void;
  onLease: () => void;
  onOwned: () => void;
  onHealth: () => void;
}

export interface GuestWatches {
  claims: Cache<Claim>;
  nodePools: Cache<NodePool>;
  upstreamLeases: Cache<LeaseObject>;
  /** What we installed, by kind. */
  owned: Record<string, Cache<z.infer<typeof Owned>>>;
}

/** Starts the watches that every guest gets. Each has a limit, since a guest's admin decides how much there is. */
export function watchGuest(client: KubeClient, options: GuestWatchOptions): GuestWatches {
  const { onHealth } = options;
  const ours = { schema: Owned, labelSelector: MANAGED_SELECTOR, metadataOnly: true, limit: MAX_LABELLED };
  const watchOwned = (resource: Resource, selection?: Selection): GuestWatches['owned'][string] =>
    new Cache(client, { resource, ...ours, ...selection, onChange: options.onOwned, onHealth });
  return {
    claims: new Cache(client, {
      resource: NodeClaims,
      schema: ClaimObject,
      optional: true,
      limit: MAX_CLAIMS,
      byteLimit: MAX_CLAIM_BYTES,
      onChange: options.onClaim,
      onHealth,
    }),
    nodePools: new Cache(client, {
      resource: NodePools,
      schema: NodePool,
      optional: true,
      limit: MAX_NODE_POOLS,
      // Karpenter writes a pool's status for every node that comes or goes.
      onChange: (pool, previous) => {
        if (!sameJson(withoutVersion(pool), withoutVersion(previous))) options.onNodePool();
      },
      onHealth,
    }),
    upstreamLeases: new Cache(client, {
      resource: kinds.Leases,
      schema: LeaseObject,
      fieldSelector: `metadata.name=${options.upstreamLease ?? UPSTREAM_LEASE}`,
      limit: MAX_LABELLED,
      onChange: options.onLease,
      onHealth,
    }),
    owned: {
      ...Object.fromEntries(OWNED_KINDS.map((resource) => [resource.kind, watchOwned(resource)])),
      // By name, since a guest can have very many ConfigMaps.
      ConfigMap: watchOwned(kinds.ConfigMaps, {
        namespace: GUEST_STATUS.namespace,
        fieldSelector: `metadata.name=${GUEST_STATUS.name}`,
      }),
    },
  };
}

function withoutVersion(pool: NodePool | undefined): object | undefined {
  return pool && { ...pool, metadata: { ...pool.metadata, resourceVersion: '' } };
}
