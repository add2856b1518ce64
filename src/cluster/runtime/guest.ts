import * as z from 'zod';
import { MANAGED_SELECTOR } from '../../api/names.ts';
import { Approver } from '../../approval/approver.ts';
import type { Claim } from '../../contracts/claim.ts';
import type { Cloud } from '../../contracts/cloud.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { Bootstrapper, GuestAccess } from '../../contracts/platform.ts';
import type { NodeClasses, Provider } from '../../contracts/provider.ts';
import { ClaimObject, NodeClaims } from '../../karpenter/claims.ts';
import { podKubeconfig } from '../../karpenter/deployment.ts';
import { LeaseObject, otherKarpenterAmong, type OtherKarpenter } from '../../karpenter/other-karpenter.ts';
import { KubeClient } from '../../kube/client/client.ts';
import { inlineEndpoint } from '../../kube/kubeconfig/inline.ts';
import { Identity } from '../../kube/objects/metadata.ts';
import * as kinds from '../../kube/objects/resources.ts';
import type { Applier } from '../../kube/runtime/apply.ts';
import { Cache, firstFailure } from '../../kube/runtime/cache.ts';
import { EventRecorder } from '../../kube/runtime/events.ts';
import { CpuShare } from '../../util/cpu-share.ts';
import { LimitExceeded } from '../../util/errors.ts';
import { TokenBucket } from '../../util/token-bucket.ts';
import type { HasClaims } from '../decide/phase.ts';
import { ourApplier } from './workloads.ts';

export interface GuestOptions {
  cluster: string;
  access: GuestAccess;
  bootstrapper: Bootstrapper;
  settleMs: number;
  upstreamLease: string | undefined;
  mayWrite: () => boolean;
  wake: () => void;
}

/** Kubernetes supports 5,000 nodes, and some of those are being replaced. */
const USUAL_MAX_CLAIMS = 7500;
const MAX_CLAIMS = 20_000;
const MAX_CLAIM_BYTES = 16 * 1024 * 1024;
const MAX_LABELLED = 100;
/** The first keeps neighbours quick in a flood. The second begins after what 5,000 joining nodes need. */
const CPU_MS = [
  { burst: 750, perSecond: 350 },
  { burst: 20_000, perSecond: 200 },
];
/** Passes that the guest's own changes start. Each may write to the management cluster. */
const PASSES = { burst: 100, perSecond: 2 };
/** Counts in the status follow claims at most this often. */
const COUNT_INTERVAL_MS = 500;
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

/** One guest cluster: its connection, its watches, and the loops that run on them. */
export class Guest {
  readonly access: GuestAccess;
  readonly podKubeconfig: string;
  readonly client: KubeClient;
  readonly events: EventRecorder;
  readonly applier: Applier;
  readonly claims: Cache<Claim>;
  /** What we installed, by kind. */
  readonly owned: Record<string, Cache<z.infer<typeof Owned>>>;
  readonly #options: GuestOptions;
  readonly #upstreamLeases: Cache<LeaseObject>;
  #approval: { approver: Approver; cloud: Cloud } | undefined;
  #classes: NodeClasses | undefined;
  readonly #passes = new TokenBucket(PASSES);
  #hasAskedForPass = false;
  #wakeTimer: NodeJS.Timeout | undefined;

  constructor(options: GuestOptions) {
    const wake = (): void => this.#wake();
    const onHealth = (): void => {
      this.#approval?.approver.lookAgain();
      wake();
    };
    this.#options = options;
    this.access = options.access;
    this.podKubeconfig = podKubeconfig(options.access.fromPod);
    this.client = new KubeClient(inlineEndpoint(options.access.operator), {
      mayWrite: options.mayWrite,
      share: new CpuShare(CPU_MS),
      bulkKind: kinds.Crds,
    });
    this.events = new EventRecorder(this.client);
    this.claims = new Cache(this.client, {
      resource: NodeClaims,
      schema: ClaimObject,
      optional: true,
      limit: MAX_CLAIMS,
      byteLimit: MAX_CLAIM_BYTES,
      onChange: (claim, previous) => this.#claimChanged(claim, previous),
      onHealth,
    });
    this.#upstreamLeases = new Cache(this.client, {
      resource: kinds.Leases,
      schema: LeaseObject,
      fieldSelector: `metadata.name=${options.upstreamLease ?? UPSTREAM_LEASE}`,
      limit: MAX_LABELLED,
      onChange: () => this.#wake(COUNT_INTERVAL_MS),
      onHealth,
    });
    const labelled = {
      schema: Owned,
      labelSelector: MANAGED_SELECTOR,
      metadataOnly: true,
      limit: MAX_LABELLED,
    };
    this.owned = Object.fromEntries(
      OWNED_KINDS.map((resource) => [
        resource.kind,
        new Cache(this.client, { resource, ...labelled, onChange: wake, onHealth }),
      ]),
    );
    this.applier = ourApplier(this.client, this.owned);
  }

  get oldestPendingCsrAt(): number | undefined {
    return this.#approval?.approver.oldestPendingAt;
  }

  get hasClaims(): HasClaims {
    if (this.claims.error) return 'unknown';
    return this.claims.size + this.claims.unreadable.size > 0 ? 'yes' : 'no';
  }

  /** What the guest has too much of. It is still served, but more slowly. */
  get excess(): string | undefined {
    const overflow = this.#approval?.approver.overflow;
    if (overflow) return `pending kubelet CSRs: ${overflow}; those that name no claimed machine are left out`;
    if (this.claims.size <= USUAL_MAX_CLAIMS) return undefined;
    return `NodeClaims: there are more than ${USUAL_MAX_CLAIMS}; past ${MAX_CLAIMS} the guest is no longer served`;
  }

  /** Begins a pass. Throws unless the watches follow the server. */
  async reachable(): Promise<this> {
    if (this.#hasAskedForPass) this.#passes.spend();
    this.#hasAskedForPass = false;
    const failure = await firstFailure(this.#caches);
    if (!failure) return this;
    throw new ConditionError(
      failure instanceof LimitExceeded ? 'LimitExceeded' : 'GuestUnreachable',
      failure.message,
    );
  }

  rival(): OtherKarpenter | undefined {
    return otherKarpenterAmong(this.#upstreamLeases.values());
  }

  approver(cloud: Cloud): Approver {
    if (this.#approval?.cloud !== cloud) {
      this.#approval?.approver.stop();
      const { cluster, bootstrapper } = this.#options;
      const { client, claims, events } = this;
      const onHealth = (): void => this.#wake();
      this.#approval = {
        cloud,
        approver: new Approver({ cluster, client, claims, cloud, bootstrapper, events, onHealth }),
      };
    }
    return this.#approval.approver;
  }

  /** Call once the CRDs are established. */
  nodeClasses(provider: Provider): NodeClasses | undefined {
    const { client, claims, events } = this;
    const wake = (): void => this.#wake();
    this.#classes ??= provider.nodeClasses?.({
      client,
      claims,
      events,
      settleMs: this.#options.settleMs,
      wake,
    });
    return this.#classes;
  }

  close(): void {
    clearTimeout(this.#wakeTimer);
    this.#approval?.approver.stop();
    this.#classes?.stop();
    for (const cache of this.#caches) cache.stop();
    this.client.close();
  }

  get #caches(): Pick<Cache<never>, 'attempted' | 'failure' | 'stop'>[] {
    return [this.claims, this.#upstreamLeases, ...Object.values(this.owned)];
  }

  #claimChanged(claim: Claim | undefined, previous: Claim | undefined): void {
    this.#approval?.approver.claimChanged(claim, previous);
    const counted = (of?: Claim): string =>
      of ? [of.nodeName, of.providerID, of.deleting, of.vCPUs].join() : '';
    if (claim && this.#classes?.isUrgent(claim)) this.#wake();
    else if (!claim || counted(claim) !== counted(previous)) this.#wake(COUNT_INTERVAL_MS);
  }

  #wake(afterMs = 0): void {
    this.#hasAskedForPass = true;
    const waitMs = Math.max(afterMs, this.#passes.waitMs());
    if (waitMs === 0) {
      this.#options.wake();
      return;
    }
    this.#wakeTimer ??= setTimeout(() => {
      this.#wakeTimer = undefined;
      this.#options.wake();
    }, waitMs);
  }
}
