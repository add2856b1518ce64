import * as z from 'zod';
import type { Claim } from '../contracts/claim.ts';
import type { Cloud, Machine } from '../contracts/cloud.ts';
import { ConditionError } from '../contracts/condition-error.ts';
import type { Bootstrapper } from '../contracts/platform.ts';
import { NodeClaims } from '../karpenter/claims.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { ignoring } from '../kube/client/errors.ts';
import { Identity } from '../kube/objects/metadata.ts';
import { Csrs, Nodes } from '../kube/objects/resources.ts';
import { Cache } from '../kube/runtime/cache.ts';
import type { EventRecorder } from '../kube/runtime/events.ts';
import type { Timer } from '../util/clock.ts';
import { messageOf } from '../util/errors.ts';
import { log } from '../util/log.ts';
import { WorkQueue } from '../util/queue.ts';
import { oneLine, timestamp } from '../util/text.ts';
import { Backlog, nodeNameOf } from './backlog.ts';
import { approvalMessage, approvedClaimOf, CLIENT_SIGNER, type ClientRequest, type Csr } from './csr.ts';
import { explainRefusal, type ClaimedMachine } from './explain.ts';
import { Inventory } from './inventory.ts';
import { approvalSeconds, verdicts } from './metrics.ts';
import { checkShape, type KubeletRequest, type Refusal } from './shape.ts';
import { decide } from './verdict.ts';

/** The cluster's limits and rules, as far as approval needs them. */
export interface Places {
  /** Why the machine gets no certificate. A machine that is joining and is not refused takes its place for good. */
  refusalFor(machine: Machine, isJoining: boolean): Refusal | undefined;
}

export interface ApproverOptions {
  cluster: string;
  client: KubeClient;
  claims: Cache<Claim>;
  cloud: Cloud;
  bootstrapper: Bootstrapper;
  events: EventRecorder;
  places: Places;
  /** Called when the outcome of `check`, or `overflow`, changes. */
  onHealth(): void;
}

interface Pending {
  uid: string;
  shape: KubeletRequest | Refusal;
  seenAt: number;
  /** The last refusal that was counted in the metric, and the last that was reported in an Event. */
  counted?: Refusal['reason'];
  reported?: Refusal['reason'] | undefined;
  /** The latest refusal that had a claim to go with it. */
  refused?: { claimName: string; request: ClientRequest };
}

const NodeObject = z.object({ metadata: Identity.extend({ deletionTimestamp: z.string().optional() }) });
type NodeObject = z.infer<typeof NodeObject>;

const MAX_NODES = 25_000;
const CONCURRENT_APPROVALS = 64;
/** A machine that Karpenter did not launch has no NodeClaim. Its own approver gets this long before we report it. */
const REPORT_UNCLAIMED_AFTER_MS = 5000;
const REPORT_UNCOUNTED_AFTER_MS = 10_000;
const LONGEST_RECHECK_MS = 30_000;
/** An API server drops an Event after an hour, and keeps a pending request for a day. */
const REPORT_AGAIN_MS = 20 * 60_000;
/** Refusals that may turn into approvals once the machine's record is fetched from the cloud again. */
const RECORD_DEPENDENT: Refusal['reason'][] = [
  'NoMachine',
  'RecordTooOld',
  'MachineNotRunning',
  'NameNotInRecord',
];

/** Approves one guest's kubelet CSRs. It never denies: a request may be another approver's. */
export class Approver {
  readonly #options: ApproverOptions;
  readonly #backlog: Backlog;
  readonly #nodes: Cache<NodeObject>;
  readonly #inventory: Inventory;
  readonly #queue: WorkQueue;
  readonly #pending = new Map<string, Pending>();
  /** The error of each failed approval, by CSR name, until a retry succeeds. */
  readonly #failures = new Map<string, string>();
  /** The names of the claims whose machines have their client certificate, until they register. */
  readonly #certified = new Set<string>();
  #isStopped = false;
  #reportingAgain: Timer | undefined;

  constructor(options: ApproverOptions) {
    const { client, claims, cloud } = options;
    const onHealth = (): void => {
      this.lookAgain();
      options.onHealth();
    };
    this.#options = options;
    this.#queue = new WorkQueue({
      clock: client.clock,
      concurrency: CONCURRENT_APPROVALS,
      work: (name) => client.paced(() => this.#examine(name)),
      onError: (error, name) => this.#setFailure(name, `cannot approve ${name}: ${messageOf(error)}`),
    });
    const onNodeChange = (nodeName: string): void => this.#backlog.nodeChanged(nodeName);
    this.#inventory = new Inventory(claims, cloud, onNodeChange, client.clock);
    this.#backlog = new Backlog({
      client,
      inventory: this.#inventory,
      onDue: (name) => this.#queue.add(name),
      onGone: (name) => this.#forget(name),
      onSkipped: (csr) => this.#noteApproval(csr),
      onHealth,
    });
    for (const claim of claims.values()) this.claimChanged(claim, undefined);
    this.#nodes = new Cache(client, {
      resource: Nodes,
      schema: NodeObject,
      metadataOnly: true,
      limit: MAX_NODES,
      onChange: (node, _previous, name) => {
        if (!node) this.#backlog.nodeChanged(name);
      },
      onHealth,
    });
  }

  /** The limit that has made the cache evict CSRs, if one has. */
  get overflow(): string | undefined {
    return this.#backlog.csrs.overflow;
  }

  /** Waits for the first lists, then throws if CSRs cannot be approved. */
  async check(): Promise<void> {
    await Promise.all([this.#backlog.csrs.current(), this.#nodes.current()]);
    const [failure] = this.#failures.values();
    if (failure) throw new ConditionError('RequestFailed', failure);
  }

  /** When the oldest pending CSR of one of Karpenter's machines was created. */
  get oldestPendingAt(): number | undefined {
    const times = [...this.#pending.values()].flatMap(({ shape }) =>
      'nodeName' in shape && this.#inventory.knows(shape.nodeName) ? shape.createdAt : [],
    );
    return times.length > 0 ? Math.min(...times) : undefined;
  }

  get oldestUnjoinedLaunchAt(): number | undefined {
    return this.#inventory.oldestUnjoinedLaunchAt;
  }

  /** What has become of machines' requests for their first certificate, by the name of their claim. */
  clientRequests(): Map<string, ClientRequest> {
    const requests = new Map<string, ClientRequest>();
    for (const [name, { refused }] of this.#pending) {
      const isClient = this.#backlog.csrs.get(name)?.spec.signerName === CLIENT_SIGNER;
      if (refused && isClient) requests.set(refused.claimName, refused.request);
    }
    // Anyone can send another CSR in a machine's name, so an approved one counts for more.
    for (const claimName of this.#certified) requests.set(claimName, { state: 'approved' });
    return requests;
  }

  /** Whether the Node exists and is not being deleted. Undefined while the list of Nodes may be out of date. */
  hasNode(name: string): boolean | undefined {
    if (this.#nodes.error) return undefined;
    const node = this.#nodes.get(name);
    return node !== undefined && node.metadata.deletionTimestamp === undefined;
  }

  claimChanged(claim: Claim | undefined, previous: Claim | undefined): void {
    if (previous && (!claim || claim.nodeName)) this.#certified.delete(previous.metadata.name);
    this.#inventory.claimChanged(claim, previous);
  }

  lookAgain(): void {
    this.#backlog.lookAgain();
  }

  stop(): void {
    this.#isStopped = true;
    this.#reportingAgain?.cancel();
    this.#queue.stop();
    this.#inventory.stop();
    this.#backlog.stop();
    this.#nodes.stop();
  }

  async #examine(name: string): Promise<number | undefined> {
    const csr = this.#backlog.csrs.get(name);
    // Without current lists, "no such Node" would be a guess.
    if (!csr || this.#nodes.error || this.#options.claims.error) return undefined;
    const pending = this.#track(csr);
    const { shape } = pending;
    if ('reason' in shape) return this.#report(csr, pending, shape);

    const { clock } = this.#options.client;
    const now = clock.now();
    const verdict = decide(shape, {
      candidates: this.#inventory.candidates(shape.nodeName),
      nodeExists: this.#nodes.get(shape.nodeName) !== undefined,
      now,
    });
    if (verdict.approved) {
      const excess = this.#options.places.refusalFor(verdict.machine, shape.kind === 'first-client');
      // Each new count has all requests examined again.
      const isBeingCounted =
        excess?.reason === 'NotCounted' && now - pending.seenAt < REPORT_UNCOUNTED_AFTER_MS;
      if (isBeingCounted) return REPORT_UNCOUNTED_AFTER_MS;
      if (excess) return (await this.#report(csr, pending, excess, verdict.claim)) ?? LONGEST_RECHECK_MS;
      if (await this.#approve(csr, verdict.claim)) {
        verdicts.inc({ verdict: 'Approved' });
        approvalSeconds.observe({ kind: shape.kind }, (clock.now() - pending.seenAt) / 1000);
      }
      return undefined;
    }
    this.#setFailure(name, undefined);
    const { refusal, claim } = verdict;
    if (!RECORD_DEPENDENT.includes(refusal.reason)) return this.#report(csr, pending, refusal, claim);

    // A refusal is reported only if the cloud's record is newer than the CSR. Older CSRs are rechecked less often.
    const waitedMs = now - pending.seenAt;
    const recheckMs = Math.min(LONGEST_RECHECK_MS, Math.max(1000, waitedMs / 2));
    const fetching = this.#inventory.refresh(shape.nodeName, Math.max(pending.seenAt, now - recheckMs));
    const tooEarly = refusal.reason === 'NoMachine' && waitedMs < REPORT_UNCLAIMED_AFTER_MS;
    if (!fetching && !tooEarly) await this.#report(csr, pending, refusal, claim);
    return recheckMs;
  }

  async #approve({ metadata }: Csr, claim: Claim): Promise<boolean> {
    const { client, cluster } = this.#options;
    const approved = {
      type: 'Approved',
      status: 'True',
      reason: 'AutoprovisionApproved',
      message: approvalMessage(claim.metadata.name),
      lastUpdateTime: timestamp(client.clock.now()),
    };
    // The resourceVersion ties the approval to the CSR that was checked. After a conflict, the watch requeues it.
    const patch = {
      metadata: { resourceVersion: metadata.resourceVersion },
      status: { conditions: [approved] },
    };
    const answer = await ignoring([404, 409], client.patch(Csrs, metadata, patch, 'approval'));
    if (!answer) return false;
    this.#backlog.csrs.accept(answer);
    log.info({ cluster, csr: metadata.name, claim: claim.metadata.name }, 'approved a CSR');
    return true;
  }

  /** Resolves to when the Event should be tried again, if it was not stored. */
  async #report(csr: Csr, pending: Pending, refusal: Refusal, claim?: Claim): Promise<number | undefined> {
    if (pending.counted !== refusal.reason) verdicts.inc({ verdict: refusal.reason });
    pending.counted = refusal.reason;
    const sender = this.#senderOf(csr, pending, claim);
    const claimName = (claim ?? sender?.claim)?.metadata.name;
    const asked = 'nodeName' in pending.shape ? pending.shape.nodeName : nodeNameOf(csr);
    const message = explainRefusal(refusal, asked, sender);
    if (claimName !== undefined) {
      // The claim may have come to light since the last Event.
      if (claimName !== pending.refused?.claimName) pending.reported = undefined;
      const request = { state: 'refused', reason: refusal.reason, message: oneLine(message) } as const;
      pending.refused = { claimName, request };
    }
    if (pending.reported === refusal.reason) return undefined;
    const { events, client } = this.#options;
    const { name, uid } = csr.metadata;
    const { apiVersion, kind } = NodeClaims;
    const subject = { apiVersion: Csrs.apiVersion, kind: Csrs.kind, name, uid };
    const stored = await events.record(subject, {
      type: 'Warning',
      reason: refusal.reason,
      message,
      related: claimName === undefined ? undefined : { apiVersion, kind, name: claimName },
    });
    if (!stored) return LONGEST_RECHECK_MS;
    pending.reported = refusal.reason;
    if (this.#isStopped) return undefined;
    this.#reportingAgain ??= client.clock.after(REPORT_AGAIN_MS, () => this.#reportAgain());
    return undefined;
  }

  /** The machine that probably sent a request that is refused. */
  #senderOf(csr: Csr, { shape, refused }: Pending, claim: Claim | undefined): ClaimedMachine | undefined {
    if (claim) return this.#inventory.withMachine(claim);
    const sentAt = Date.parse(csr.metadata.creationTimestamp);
    if ('reason' in shape) return this.#inventory.resembling(nodeNameOf(csr), sentAt);
    const similar = this.#inventory.resembling(shape.nodeName, sentAt);
    if (similar || refused || shape.kind !== 'first-client') return similar;
    // The name gives no hint, but the request came with the credential that new machines boot with.
    const only = this.#inventory.onlyJoining(sentAt);
    return only && !this.#certified.has(only.claim.metadata.name) ? only : undefined;
  }

  /** Reads our approvals back from the CSRs, so that a restarted operator knows of them too. */
  #noteApproval(csr: Csr): void {
    const claimName = csr.spec.signerName === CLIENT_SIGNER ? approvedClaimOf(csr) : undefined;
    const claim = claimName === undefined ? undefined : this.#options.claims.get(claimName);
    if (claim && claim.nodeName === undefined) this.#certified.add(claim.metadata.name);
  }

  #reportAgain(): void {
    this.#reportingAgain = undefined;
    for (const pending of this.#pending.values()) pending.reported = undefined;
    this.lookAgain();
  }

  /** A request's spec cannot change, so it is parsed once. */
  #track(csr: Csr): Pending {
    const { name, uid } = csr.metadata;
    const known = this.#pending.get(name);
    if (known?.uid === uid) return known;
    const { bootstrapper, client } = this.#options;
    const pending = { uid, shape: checkShape(csr, bootstrapper), seenAt: client.clock.now() };
    this.#pending.set(name, pending);
    return pending;
  }

  #forget(name: string): void {
    this.#queue.remove(name);
    this.#pending.delete(name);
    this.#setFailure(name, undefined);
  }

  #setFailure(name: string, failure: string | undefined): void {
    const wasFailing = this.#failures.size > 0;
    if (failure && this.#pending.has(name)) this.#failures.set(name, failure);
    else this.#failures.delete(name);
    if (wasFailing !== this.#failures.size > 0) this.#options.onHealth();
  }
}
