import { DEFAULT_CLASS } from '../../../api/names.ts';
import { BASE_SHIM, type ShimDemand, type ShimRequest } from '../../../contracts/bootstrap.ts';
import type { Claim } from '../../../contracts/claim.ts';
import { ConditionError, orConditionError } from '../../../contracts/condition-error.ts';
import {
  MAX_NODE_CLASSES,
  type NodeClasses,
  type NodeClassInput,
  type NodeClassReport,
  type NodeClassScope,
} from '../../../contracts/provider.ts';
import { claimsByClass, isReplacementDeferred, isShielded } from '../../../karpenter/claims.ts';
import { Cache } from '../../../kube/runtime/cache.ts';
import type { Clock } from '../../../util/clock.ts';
import { soonest } from '../../../util/queue.ts';
import { TokenBucket } from '../../../util/token-bucket.ts';
import {
  classIdentity,
  MAX_WATCHED_CLASSES,
  rankClasses,
  unreadableClasses,
  unservedProblem,
} from '../../node-class-state.ts';
import { imageIDsOf, isOutdated } from './deferral.ts';
import { demandOf, requestsOf, withEarlierShims } from './demand.ts';
import { handOverDeleted } from './hand-over.ts';
import { NodeClass, NodeClassResource } from './node-class.ts';
import { toProblem } from './problem.ts';
import { claimChange, nextStep } from './rotation.ts';
import {
  classContent,
  defaultClassContent,
  frozenContent,
  type ClassContent,
  type ClassInput,
} from './spec.ts';
import { CHECK_OVERDUE_MS, classState, classTokenExpiry, type Progress } from './state.ts';
import { machineTags } from './tags.ts';
import { ClassWriter } from './writer.ts';

const MAX_CLASS_BYTES = 8 * 1024 * 1024;
/** Each new shim makes the management cluster build a payload, so a tenant may ask for new ones only at this rate. */
const NEW_SHIMS = { burst: 24, perSecond: 1 / 60 };
const RETRY_MS = 250;
/** An API server takes up to a second to put a changed admission policy into force. */
const PAUSE_TAKES_MS = 1100;
/** If launches cannot be paused for this many times `settleMs`, a rotation goes ahead without. */
const PATIENCE = 10;

interface Stillness {
  state: string;
  since: number;
  swapDueSince?: number;
}

/** Keeps current userdata, images and defaults in every EC2NodeClass of one guest. */
export class Ec2NodeClasses implements NodeClasses {
  readonly #scope: NodeClassScope;
  readonly #classes: Cache<NodeClass>;
  readonly #writer: ClassWriter;
  readonly #stillness = new Map<string, Stillness>();
  readonly #newShims: TokenBucket;
  readonly #clock: Clock;
  #shims = new Set<string>();

  constructor(scope: NodeClassScope) {
    this.#scope = scope;
    this.#clock = scope.client.clock;
    this.#newShims = new TokenBucket(NEW_SHIMS, this.#clock);
    this.#classes = new Cache(scope.client, {
      resource: NodeClassResource,
      schema: NodeClass,
      limit: MAX_WATCHED_CLASSES,
      byteLimit: MAX_CLASS_BYTES,
      onChange: (nodeClass, _previous, name) => {
        this.#noteChange(name, nodeClass);
        scope.wake();
      },
      onHealth: () => scope.wake(),
    });
    this.#writer = new ClassWriter(scope, this.#classes);
  }

  async demand(inUse: Set<string>): Promise<ShimDemand> {
    await this.#classes.current();
    const { ranked, requests } = this.#serve(inUse);
    const demand = demandOf(ranked, requests);
    this.#shims = new Set(demand.requests.map(({ id }) => id));
    return demand;
  }

  async sync(input: NodeClassInput): Promise<NodeClassReport> {
    const { client } = this.#scope;
    const attempt = (work: () => Promise<Progress>): Promise<Progress> =>
      client.paced(work).catch((error: unknown) => ({ problem: toProblem(error) }));
    const states = unreadableClasses(NodeClassResource, this.#classes.unreadable);

    if (!this.#classes.get(DEFAULT_CLASS) && !this.#classes.unreadable.has(DEFAULT_CLASS)) {
      const { problem } = await attempt(async () => {
        await this.#writer.createDefault(defaultClassContent(classInput(input, BASE_SHIM)));
        return {};
      });
      if (!this.#classes.get(DEFAULT_CLASS))
        states.push({ name: DEFAULT_CLASS, problem, launchError: problem });
    }

    const claims = claimsByClass(this.#scope.claims.values());
    const { ranked, requests } = this.#serve(input.inUse);
    let againInMs: number | undefined;
    for (const [rank, listed] of ranked.entries()) {
      const { name } = listed.metadata;
      const unserved = unservedProblem(rank);
      const request = requests.get(name);
      const progress: Progress = request
        ? await attempt(() => this.#syncClass(name, request, claims.get(name) ?? [], input))
        : {};
      const nodeClass = this.#classes.get(name);
      if (!nodeClass) continue;
      // After a write that failed half way, the claims are ahead of their class.
      const isInterrupted = progress.problem?.retry === true && progress.problem.reason === 'Reconciling';
      const deferral: Progress = isInterrupted
        ? {}
        : await attempt(() => this.#alignDeferred(name, claims.get(name) ?? [], input));
      progress.problem ??= deferral.problem;
      const stillMs = this.#stillMs(name);
      const state = unserved
        ? { ...classIdentity(NodeClassResource, nodeClass), problem: unserved, launchError: unserved }
        : await client.paced(() => classState(nodeClass, progress, stillMs, input));
      const outdated = claims
        .get(name)
        ?.filter((claim) => isOutdated(this.#scope.claims.get(claim.metadata.name) ?? claim, nodeClass));
      states.push({ ...state, outdatedClaims: outdated?.map(({ metadata }) => metadata.name) });
      againInMs = soonest(againInMs, deferral.againInMs);
      const isBeingChecked = nodeClass.refusal?.isFinal === false && stillMs < CHECK_OVERDUE_MS;
      againInMs = soonest(
        soonest(againInMs, progress.againInMs),
        isBeingChecked ? CHECK_OVERDUE_MS - stillMs : undefined,
      );
    }

    const isAbandoned = [...claims].some(([name, own]) => this.#isDeleted(name) && own.some(isShielded));
    const { problem } = isAbandoned ? await attempt(() => handOverDeleted(client).then(() => ({}))) : {};
    const withMachines = this.#classes.values().filter(({ metadata }) => claims.has(metadata.name));
    return {
      classes: states,
      problem,
      againInMs,
      subnets: this.#classes.values().flatMap(({ subnets }) => subnets),
      machineTags: machineTags(input.cluster, withMachines),
    };
  }

  isRotating(): boolean {
    const shielded = this.#scope.claims.values().filter(isShielded);
    const withShields = new Set(shielded.map(({ className }) => className));
    return this.#living().some(
      ({ metadata, rotation }) => rotation.pending ?? withShields.has(metadata.name),
    );
  }

  isUrgent(claim: Claim): boolean {
    if (this.#isDeleted(claim.className)) return isShielded(claim);
    const nodeClass = this.#classes.get(claim.className);
    return nodeClass !== undefined && claimChange(claim, nodeClass.rotation, nodeClass.hash) !== undefined;
  }

  stop(): void {
    this.#classes.stop();
  }

  async #syncClass(
    name: string,
    request: ShimRequest | ConditionError,
    claims: Claim[],
    input: NodeClassInput,
  ): Promise<Progress> {
    const nodeClass = this.#classes.get(name);
    const stillness = this.#stillness.get(name);
    if (!nodeClass || !stillness) return {};
    // A class with a problem keeps its spec, but a rotation that it has begun is still finished.
    const outcome = orConditionError(() => wantedContent(nodeClass, request, claims, input));
    const isDead = (await classTokenExpiry(nodeClass, input)) === undefined;
    // While the class's token is dead no machine can join, so wait only a tenth of the usual time.
    const settleMs = this.#scope.settleMs / (isDead ? 10 : 1);
    const stillMs = this.#stillMs(name);
    const isSettled = nodeClass.isObserved && stillMs >= settleMs;
    const wanted =
      outcome instanceof ConditionError ? undefined : withEarlierShims(outcome, nodeClass, claims, isSettled);
    const { spec, change } = wanted ?? { spec: nodeClass.spec };
    const step = nextStep({
      nodeClass,
      wanted: spec,
      change,
      claims,
      stillMs,
      settleMs,
      karpenter: input.karpenter,
    });

    if (step.action === 'swap') {
      stillness.swapDueSince ??= this.#clock.now();
      const patient =
        input.karpenter === 'running' && this.#clock.now() - stillness.swapDueSince < PATIENCE * settleMs;
      if (patient && !(await input.isPaused(name))) return { againInMs: PAUSE_TAKES_MS, wantsPause: true };
      if (!(await this.#writer.shield(nodeClass, step.rotation, patient)))
        return { againInMs: Math.max(RETRY_MS, settleMs / 20), wantsPause: patient };
    }
    const content = step.action === 'wait' ? undefined : wanted;
    await this.#writer.update(nodeClass, step.rotation, input.cluster, content);

    const written = this.#classes.get(name);
    const currentClaims = claims.flatMap(({ metadata }) => this.#scope.claims.get(metadata.name) ?? []);
    if (written) await this.#writer.alignClaims(written, currentClaims);

    // Launches stay paused until Karpenter has seen the new userdata. Earlier shims are given up once it has settled.
    const settlesInMs = settleMs - this.#stillMs(name);
    const isUnseen = written?.rotation.pending !== undefined && !written.isObserved;
    const wantsPause = isUnseen && settlesInMs > 0 && input.karpenter === 'running';
    const awaitsSettling = settlesInMs > 0 && (wantsPause || written?.injected?.earlierShims !== undefined);
    return {
      againInMs: soonest(step.againInMs, awaitsSettling ? settlesInMs : undefined),
      problem: outcome instanceof ConditionError ? outcome : undefined,
      wantsPause,
    };
  }

  async #alignDeferred(name: string, listed: Claim[], { replacement }: NodeClassInput): Promise<Progress> {
    const current = (): Claim[] =>
      listed.flatMap(({ metadata }) => this.#scope.claims.get(metadata.name) ?? []);
    const nodeClass = this.#classes.get(name);
    if (!nodeClass) return {};
    if (replacement.isDeferred) await this.#writer.deferStragglers(nodeClass, current());
    const claims = current().filter(isReplacementDeferred);
    if (claims.length === 0) return {};
    // Karpenter's own cache must have the class's new images before any claim does.
    const settlesInMs = this.#scope.settleMs / 2 - this.#stillMs(name);
    const wanted = imageIDsOf(nodeClass.spec);
    const isResolved = Object.values(nodeClass.images).every((id) => id === undefined || wanted.includes(id));
    const isSettled = settlesInMs <= 0 && nodeClass.isObserved && isResolved && !nodeClass.rotation.pending;
    const when = { isDue: replacement.isDue, isSettled };
    await this.#writer.alignDeferred(nodeClass, claims, when);
    // A claim that has just got its image may need its hash next.
    await this.#writer.alignDeferred(nodeClass, current(), when);
    return { againInMs: settlesInMs > 0 ? settlesInMs : undefined };
  }

  /** All classes in the order in which they are served, and the shim that each of the served ones gets. */
  #serve(inUse: Set<string>): { ranked: NodeClass[]; requests: ReturnType<typeof requestsOf> } {
    const claims = this.#scope.claims.values();
    const ranked = rankClasses(this.#classes.values(), claims, inUse);
    const withNodes = new Set(claims.map(({ className }) => className));
    const isInUse = ({ metadata }: NodeClass): boolean =>
      withNodes.has(metadata.name) || inUse.has(metadata.name);
    return {
      ranked,
      requests: requestsOf(ranked.slice(0, MAX_NODE_CLASSES), isInUse, (shim) => this.#mayHave(shim)),
    };
  }

  /** How long the class's spec and hash have been unchanged. */
  #stillMs(name: string): number {
    const now = this.#clock.now();
    return now - (this.#stillness.get(name)?.since ?? now);
  }

  #isDeleted(name: string): boolean {
    return this.#classes.get(name)?.deleting ?? !this.#classes.unreadable.has(name);
  }

  #mayHave(shim: string): boolean {
    if (this.#shims.has(shim)) return true;
    if (!this.#newShims.tryTake()) return false;
    this.#shims.add(shim);
    return true;
  }

  /** Karpenter launches nothing from a class that is being deleted, and no longer hashes it. */
  #living(): NodeClass[] {
    return this.#classes.values().filter(({ deleting }) => !deleting);
  }

  #noteChange(name: string, nodeClass: NodeClass | undefined): void {
    if (!nodeClass) {
      this.#stillness.delete(name);
      return;
    }
    const { metadata, hash, isObserved } = nodeClass;
    const state = [metadata.uid, metadata.generation, hash, isObserved].join();
    if (this.#stillness.get(name)?.state !== state)
      this.#stillness.set(name, { state, since: this.#clock.now() });
  }
}

function classInput(
  { cluster, settings, bootstraps, replacement }: NodeClassInput,
  shim: string,
): ClassInput {
  const bootstrap = bootstraps.get(shim) ?? new ConditionError('ShimPending', 'its shim is not there yet');
  if (bootstrap instanceof ConditionError) throw bootstrap;
  return { cluster, settings, shim, bootstrap, isDeferred: replacement.isDeferred };
}

function wantedContent(
  nodeClass: NodeClass,
  request: ShimRequest | ConditionError,
  claims: Claim[],
  input: NodeClassInput,
): ClassContent {
  if (request instanceof ConditionError) throw request;
  const wanted = classInput(input, request.id);
  return input.frozen && claims.length > 0
    ? frozenContent(nodeClass, wanted)
    : classContent(nodeClass, wanted);
}
