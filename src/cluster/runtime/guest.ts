import { Approver, type Places } from '../../approval/approver.ts';
import type { ClientRequest } from '../../approval/csr.ts';
import type { Claim } from '../../contracts/claim.ts';
import type { Cloud } from '../../contracts/cloud.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { Bootstrapper, GuestAccess } from '../../contracts/platform.ts';
import type { NodeClasses, Provider } from '../../contracts/provider.ts';
import { otherKarpenterAmong, type OtherKarpenter } from '../../karpenter/other-karpenter.ts';
import { podKubeconfig } from '../../karpenter/pod-files.ts';
import { KubeClient } from '../../kube/client/client.ts';
import { inlineEndpoint } from '../../kube/kubeconfig/inline.ts';
import { Crds } from '../../kube/objects/resources.ts';
import type { Applier } from '../../kube/runtime/apply.ts';
import { firstFailure, type Cache, type Watch } from '../../kube/runtime/cache.ts';
import { EventRecorder } from '../../kube/runtime/events.ts';
import type { Clock } from '../../util/clock.ts';
import { CpuShare } from '../../util/cpu-share.ts';
import { LimitExceeded } from '../../util/errors.ts';
import type { HasClaims } from '../decide/phase.ts';
import { MAX_CLAIMS, watchGuest, type GuestWatches } from './guest-watches.ts';
import { PassLimiter } from './pass-limiter.ts';
import { ourApplier } from './workloads.ts';
import type { NodePool } from '../../karpenter/node-pools.ts';
import type { GateMemory } from './gate-memory.ts';
import { isExpiryDeferred, isUnadmitted } from '../../karpenter/claims.ts';

export interface GuestOptions {
  cluster: string;
  clock: Clock;
  access: GuestAccess;
  bootstrapper: Bootstrapper;
  settleMs: number;
  gate: GateMemory;
  places: Places;
  upstreamLease: string | undefined;
  mayWrite: () => boolean;
  wake: () => void;
}

/** Kubernetes supports 5,000 nodes, and some of those are being replaced. */
const USUAL_MAX_CLAIMS = 7500;
/**
 * The CPU time that one guest may use, in milliseconds. The first rate keeps other guests quick during a burst.
 * The second is stricter, and applies only after more than 5,000 joining nodes would need.
 */
const CPU_MS = [
  { burst: 750, perSecond: 350 },
  { burst: 20_000, perSecond: 200 },
];
/** Counts in the status follow claims at most this often. */
const COUNT_INTERVAL_MS = 500;

/** The connection to one guest cluster, and the approver and node classes that work through it. */
export class Guest {
  readonly access: GuestAccess;
  readonly podKubeconfig: string;
  readonly client: KubeClient;
  readonly events: EventRecorder;
  readonly applier: Applier;
  readonly claims: Cache<Claim>;
  /** The guest is served even while this watch fails, so check its `error`. */
  readonly nodePools: Cache<NodePool>;
  readonly owned: GuestWatches['owned'];
  readonly #options: GuestOptions;
  readonly #upstreamLeases: GuestWatches['upstreamLeases'];
  readonly #passes: PassLimiter;
  readonly #askForPass = (): void => this.#passes.ask();
  #approval: { approver: Approver; cloud: Cloud } | undefined;
  #classes: NodeClasses | undefined;

  constructor(options: GuestOptions) {
    const { access, clock, mayWrite } = options;
    this.#options = options;
    this.#passes = new PassLimiter(clock, options.wake);
    this.access = access;
    this.podKubeconfig = podKubeconfig(access.fromPod);
    const share = new CpuShare(CPU_MS, clock);
    this.client = new KubeClient(inlineEndpoint(access.operator), { clock, mayWrite, share, bulkKind: Crds });
    this.events = new EventRecorder(this.client);
    const watches = watchGuest(this.client, {
      upstreamLease: options.upstreamLease,
      onClaim: (claim, previous) => this.#claimChanged(claim, previous),
      onNodePool: this.#askForPass,
      onLease: () => this.#passes.ask(COUNT_INTERVAL_MS),
      onOwned: this.#askForPass,
      onHealth: () => {
        this.recheckCsrs();
        this.#passes.ask();
      },
    });
    this.claims = watches.claims;
    this.nodePools = watches.nodePools;
    this.owned = watches.owned;
    this.#upstreamLeases = watches.upstreamLeases;
    this.applier = ourApplier(this.client, this.owned);
  }

  get oldestPendingCsrAt(): number | undefined {
    return this.#approval?.approver.oldestPendingAt;
  }

  get oldestUnjoinedLaunchAt(): number | undefined {
    return this.#approval?.approver.oldestUnjoinedLaunchAt;
  }

  clientRequests(): Map<string, ClientRequest> {
    return this.#approval?.approver.clientRequests() ?? new Map<string, ClientRequest>();
  }

  recheckCsrs(): void {
    this.#approval?.approver.lookAgain();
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
    this.#passes.beginPass();
    const failure = await firstFailure(this.#caches);
    if (!failure) return this;
    const reason = failure instanceof LimitExceeded ? 'LimitExceeded' : 'GuestUnreachable';
    throw new ConditionError(reason, failure.message);
  }

  /** Whether the Node exists and is not being deleted. Undefined until the approver has a current list of Nodes. */
  hasNode(name: string): boolean | undefined {
    return this.#approval?.approver.hasNode(name);
  }

  otherKarpenter(): OtherKarpenter | undefined {
    return otherKarpenterAmong(this.#upstreamLeases.values(), this.client.clock.now());
  }

  approver(cloud: Cloud): Approver {
    if (this.#approval?.cloud !== cloud) {
      this.#approval?.approver.stop();
      const { cluster, bootstrapper, places } = this.#options;
      const { client, claims, events } = this;
      const onHealth = this.#askForPass;
      const approver = new Approver({
        cluster,
        client,
        claims,
        cloud,
        bootstrapper,
        events,
        places,
        onHealth,
      });
      this.#approval = { cloud, approver };
    }
    return this.#approval.approver;
  }

  /** Call once the CRDs are established. */
  nodeClasses(provider: Provider): NodeClasses | undefined {
    const { client, claims } = this;
    const { settleMs } = this.#options;
    this.#classes ??= provider.nodeClasses?.({ client, claims, settleMs, wake: this.#askForPass });
    return this.#classes;
  }

  close(): void {
    this.#passes.stop();
    this.#approval?.approver.stop();
    this.#classes?.stop();
    for (const cache of [...this.#caches, this.nodePools]) cache.stop();
    this.client.close();
  }

  get #caches(): Watch[] {
    return [this.claims, this.#upstreamLeases, ...Object.values(this.owned)];
  }

  #isUrgent(claim: Claim): boolean {
    const awaitsAdmission = isUnadmitted(claim) && this.#options.gate.launchesOf(claim.className) !== 'open';
    return awaitsAdmission || this.#classes?.isUrgent?.(claim) === true;
  }

  #claimChanged(claim: Claim | undefined, previous: Claim | undefined): void {
    this.#approval?.approver.claimChanged(claim, previous);
    const counted = (of?: Claim): string =>
      of
        ? [
            of.nodeName,
            of.providerID,
            of.deleting,
            of.vCPUs,
            of.isDrifted,
            of.isInitialized,
            of.isPoolDrifted,
            of.disruption?.reason,
            isExpiryDeferred(of),
          ].join()
        : '';
    const { gate, clock } = this.#options;
    const hasOutcome = claim && gate.history.claimChanged(claim, previous, clock.now());
    if (hasOutcome || (claim && this.#isUrgent(claim))) this.#passes.ask();
    else if (!claim || counted(claim) !== counted(previous)) this.#passes.ask(COUNT_INTERVAL_MS);
  }
}
