import { ANNOTATIONS } from '../../../api/names.ts';
import { TENANTS_TO_FIX } from '../../../api/reasons.ts';
import {
  BASE_SHIM,
  type Bootstrap,
  type Bootstraps,
  type ShimDemand,
  type ShimRequest,
} from '../../../contracts/bootstrap.ts';
import type { Claim } from '../../../contracts/claim.ts';
import { ConditionError, orConditionError } from '../../../contracts/condition-error.ts';
import type {
  NodeClasses,
  NodeClassInput,
  NodeClassReport,
  NodeClassScope,
} from '../../../contracts/provider.ts';
import { Cache } from '../../../kube/runtime/cache.ts';
import type { Clock } from '../../../util/clock.ts';
import { soonest } from '../../../util/queue.ts';
import { TokenBucket } from '../../../util/token-bucket.ts';
import { demandOf, requestsOf } from './demand.ts';
import { handOverDeleted } from './hand-over.ts';
import { DEFAULT_CLASS, NodeClass, NodeClassResource } from './node-class.ts';
import { toProblem } from './problem.ts';
import { claimChange, nextStep } from './rotation.ts';
import {
  classContent,
  defaultClassContent,
  frozenContent,
  isBuiltIn,
  type ClassContent,
  type ClassInput,
} from './spec.ts';
import { ClassWriter } from './writer.ts';

const MAX_CLASSES = 250;
const MAX_CLASS_BYTES = 8 * 1024 * 1024;
/** Each new shim makes the management cluster build a payload, so a tenant may ask for new ones only at this rate. */
const NEW_SHIMS = { burst: 24, perSecond: 1 / 60 };
const RETRY_MS = 250;
/** A rotation waits up to this many times `settleMs` for a moment when no machine is being launched. */
const PATIENCE = 10;

interface Progress {
  againInMs?: number | undefined;
  problem?: ConditionError | undefined;
}

interface Stillness {
  state: string;
  since: number;
  swapDueSince?: number;
  /** The message of the last Event that we recorded, so that it is not repeated. */
  told?: string;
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
      limit: MAX_CLASSES,
      byteLimit: MAX_CLASS_BYTES,
      onChange: (nodeClass, _previous, name) => {
        this.#noteChange(name, nodeClass);
        scope.wake();
      },
      onHealth: () => scope.wake(),
    });
    this.#writer = new ClassWriter(scope, this.#classes);
  }

  async demand(): Promise<ShimDemand> {
    const classes = (await this.#classes.current()).values();
    const demand = demandOf(classes, (shim) => this.#mayHave(shim));
    this.#shims = new Set(demand.requests.map(({ id }) => id));
    return demand;
  }

  async sync(input: NodeClassInput): Promise<NodeClassReport> {
    const problems = [...this.#classes.unreadable].map(
      ([name, cause]) => new ConditionError('NodeClassInvalid', `EC2NodeClass ${name}: ${cause}`),
    );
    let againInMs: number | undefined;
    const attempt = async (name: string, work: () => Promise<Progress>): Promise<void> => {
      try {
        const progress = await this.#scope.client.paced(work);
        againInMs = soonest(againInMs, progress.againInMs);
        if (progress.problem) throw progress.problem;
      } catch (error) {
        const problem = toProblem(name, error);
        problems.push(problem);
        await this.#tellTenant(name, problem);
      }
    };

    if (!this.#classes.get(DEFAULT_CLASS) && !this.#classes.unreadable.has(DEFAULT_CLASS)) {
      await attempt(DEFAULT_CLASS, async () => {
        await this.#writer.createDefault(defaultClassContent(classInput(input, BASE_SHIM)));
        return {};
      });
    }
    const claims = this.#claimsByClass();
    for (const [name, request] of requestsOf(this.#classes.values(), (shim) => this.#mayHave(shim))) {
      await attempt(name, () => this.#syncClass(name, request, claims.get(name) ?? [], input));
    }

    const abandoned = [...claims].find(([name, own]) => this.#isDeleted(name) && own.some(isShielded));
    if (abandoned) await attempt(abandoned[0], () => handOverDeleted(this.#scope.client).then(() => ({})));

    const classes = this.#classes.values();
    const expiries = await this.#tokenExpiries(input.bootstraps);
    return {
      problems,
      againInMs,
      tokenExpiresAt: expiries.length > 0 ? Math.min(...expiries) : undefined,
      subnets: classes.flatMap(({ subnets }) => subnets),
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
    const wanted = outcome instanceof ConditionError ? undefined : outcome;
    const bootstrap = wanted && classInput(input, wanted.injected.shim).bootstrap;
    const isDead = bootstrap !== undefined && classTokenExpiry(nodeClass, bootstrap) === undefined;
    // While the class's token is dead no machine can join, so wait only a tenth of the usual time.
    const settleMs = this.#scope.settleMs / (isDead ? 10 : 1);
    const stillMs = this.#clock.now() - stillness.since;
    const step = nextStep({
      nodeClass,
      wanted: wanted?.spec ?? nodeClass.spec,
      claims,
      stillMs,
      settleMs,
      karpenter: input.karpenter,
    });

    if (step.action === 'swap') {
      stillness.swapDueSince ??= this.#clock.now();
      const patient =
        input.karpenter === 'running' && this.#clock.now() - stillness.swapDueSince < PATIENCE * settleMs;
      if (!(await this.#writer.shield(nodeClass, step.rotation, patient)))
        return { againInMs: Math.max(RETRY_MS, settleMs / 20) };
    }
    const content = step.action === 'wait' ? undefined : wanted;
    await this.#writer.update(nodeClass, step.rotation, input.cluster, content);

    const written = this.#classes.get(name);
    const currentClaims = claims.flatMap(({ metadata }) => this.#scope.claims.get(metadata.name) ?? []);
    if (written) await this.#writer.alignClaims(written, currentClaims);
    const { againInMs } = step;
    if (outcome instanceof ConditionError) return { againInMs, problem: outcome };
    if (isDead && step.action === 'wait') {
      const message = 'its token is no longer valid, and has yet to be replaced';
      return { againInMs, problem: new ConditionError('TokenExpired', message) };
    }
    // Only our own `default` class is reported as not ready. Tenants look after their own classes.
    if (written?.refusal && isBuiltIn(written) && input.karpenter !== 'stopped')
      return { againInMs, problem: new ConditionError('NodeClassNotReady', written.refusal) };
    return { againInMs };
  }

  /** When the tokens that are now in the classes expire. Tokens that the platform does not know are left out. */
  async #tokenExpiries(bootstraps: Bootstraps): Promise<number[]> {
    const expiries: number[] = [];
    for (const nodeClass of this.#living()) {
      // A tenant can forge this annotation, but it only picks the shim to ask. A wrong shim does not know the token.
      const bootstrap = bootstraps.get(nodeClass.injected?.shim ?? BASE_SHIM);
      if (!bootstrap || bootstrap instanceof ConditionError) continue;
      const expiresAt = await this.#scope.client.paced(() => classTokenExpiry(nodeClass, bootstrap));
      if (expiresAt !== undefined) expiries.push(expiresAt);
    }
    return expiries;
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

  #claimsByClass(): Map<string, Claim[]> {
    const byClass = new Map<string, Claim[]>();
    for (const claim of this.#scope.claims.values()) {
      const claims = byClass.get(claim.className) ?? [];
      claims.push(claim);
      byClass.set(claim.className, claims);
    }
    return byClass;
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

  async #tellTenant(name: string, { reason, message }: ConditionError): Promise<void> {
    const uid = this.#classes.get(name)?.metadata.uid;
    const stillness = this.#stillness.get(name);
    if (!stillness || stillness.told === message || !TENANTS_TO_FIX.includes(reason)) return;
    const { apiVersion, kind } = NodeClassResource;
    const stored = await this.#scope.events.record(
      { apiVersion, kind, name, uid },
      { type: 'Warning', reason, message },
    );
    if (stored) stillness.told = message;
  }
}

function isShielded({ annotations }: Claim): boolean {
  return ANNOTATIONS.shieldedHash in annotations;
}

function classTokenExpiry({ spec: { userData = '' } }: NodeClass, bootstrap: Bootstrap): number | undefined {
  return userData === bootstrap.userData ? bootstrap.tokenExpiresAt : bootstrap.expiryOf(userData);
}

function classInput({ cluster, settings, bootstraps }: NodeClassInput, shim: string): ClassInput {
  const bootstrap = bootstraps.get(shim) ?? new ConditionError('ShimPending', 'its shim is not there yet');
  if (bootstrap instanceof ConditionError) throw bootstrap;
  return { cluster, settings, shim, bootstrap };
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
