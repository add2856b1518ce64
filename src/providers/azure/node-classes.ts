import * as z from 'zod';
import { DEFAULT_CLASS, MANAGED } from '../../api/names.ts';
import type { Settings } from '../../api/settings.ts';
import { BASE_SHIM, type Bootstrap, type ShimDemand } from '../../contracts/bootstrap.ts';
import { ConditionError, orConditionError } from '../../contracts/condition-error.ts';
import type {
  NodeClasses,
  NodeClassInput,
  NodeClassReport,
  NodeClassScope,
  NodeClassState,
} from '../../contracts/provider.ts';
import { ignoring } from '../../kube/client/errors.ts';
import { serverVersion } from '../../kube/client/version.ts';
import { Conditions, Metadata } from '../../kube/objects/metadata.ts';
import { manifest, resource } from '../../kube/objects/resources.ts';
import { Cache } from '../../kube/runtime/cache.ts';
import { digest } from '../../util/digest.ts';
import {
  classBasics,
  classIdentity,
  MAX_WATCHED_CLASSES,
  notReadyProblem,
  rankClasses,
  terminatingError,
  unreadableClasses,
  unservedProblem,
} from '../node-class-state.ts';
import type { Joinable, Served } from './bootstrap/source.ts';
import { joinData } from './join-data.ts';
import { BOOTSTRAP_FILE } from './pod.ts';

export const AksNodeClasses = resource('karpenter.azure.com/v1beta1', 'AKSNodeClass');
/** Only AKS's own scripts can install GPU drivers and artifact streaming, so both are switched off. */
const DEFAULT_SPEC = { gpu: { mode: 'None' }, artifactStreaming: { enabled: false } };
/** No watch reports an upgrade of the API server, so its version is polled. */
const VERSION_MAX_AGE_MS = 60_000;

const NodeClass = z
  .object({
    metadata: Metadata,
    spec: z
      .object({
        artifactStreaming: z.object({ enabled: z.boolean().optional() }).optional(),
        localDNS: z.object({ mode: z.string().max(32) }).optional(),
      })
      .default({}),
    status: z.object({ conditions: Conditions }).default({ conditions: [] }),
  })
  .transform(({ metadata, spec, status }) => ({ ...classBasics(metadata, status.conditions), spec }));
type NodeClass = z.infer<typeof NodeClass>;

/** An AKSNodeClass has no userdata. Karpenter asks our sidecar, the bootstrap server, so the userdata goes there. */
export class AzureNodeClasses implements NodeClasses {
  readonly #scope: NodeClassScope;
  readonly #classes: Cache<NodeClass>;
  #server: { version: string; readAt: number } | undefined;
  #latest: { inputs: string; served: Joinable | ConditionError } | undefined;

  constructor(scope: NodeClassScope) {
    const wake = (): void => scope.wake();
    this.#scope = scope;
    this.#classes = new Cache(scope.client, {
      resource: AksNodeClasses,
      schema: NodeClass,
      limit: MAX_WATCHED_CLASSES,
      onChange: wake,
      onHealth: wake,
    });
  }

  /** One shim serves all classes, since their kubelet settings come with each request. */
  demand(): Promise<ShimDemand> {
    return Promise.resolve({ requests: [{ id: BASE_SHIM, kubelet: {} }], inUse: [] });
  }

  /** Karpenter's drift check ignores what the bootstrap server answers, so a new token can be served at once. */
  async sync(input: NodeClassInput): Promise<NodeClassReport> {
    await this.#ensureDefault();
    const report = { subnets: [], againInMs: VERSION_MAX_AGE_MS };
    const bootstrap = input.bootstraps.get(BASE_SHIM);
    // The bootstrap server goes on with the userdata that it has.
    if (!bootstrap || bootstrap instanceof ConditionError)
      return { ...report, classes: undefined, blocksLaunches: true };

    const served = this.#served(bootstrap, input.settings, await this.#serverVersion());
    const classes = this.#states(served, input);
    if (served instanceof ConditionError) {
      const files = fileOf({ refusal: served.message });
      return { ...report, classes, problem: served, files, blocksLaunches: true };
    }
    return { ...report, classes, nodeVersion: served.version, files: fileOf(served) };
  }

  stop(): void {
    this.#classes.stop();
  }

  #states(
    served: Joinable | ConditionError,
    { inUse, karpenter, settings }: NodeClassInput,
  ): NodeClassState[] {
    const ranked = rankClasses(this.#classes.values(), this.#scope.claims.values(), inUse);
    const states = ranked.map((nodeClass, rank): NodeClassState => {
      const problem = unservedProblem(rank) ?? problemOf(nodeClass) ?? notReadyProblem(nodeClass, karpenter);
      const common = { ...classIdentity(AksNodeClasses, nodeClass), problem };
      if (served instanceof ConditionError) return { ...common, launchError: served };
      return {
        ...common,
        launchError: terminatingError(nodeClass) ?? problem,
        tokenExpiresAt: served.tokenExpiresAt,
        revision: digest([nodeClass.metadata.uid, nodeClass.metadata.generation, served.version, settings]),
      };
    });
    return [...states, ...unreadableClasses(AksNodeClasses, this.#classes.unreadable)];
  }

  async #ensureDefault(): Promise<void> {
    const classes = await this.#classes.current();
    if (classes.get(DEFAULT_CLASS) || classes.unreadable.has(DEFAULT_CLASS)) return;
    const metadata = { name: DEFAULT_CLASS, labels: MANAGED };
    const nodeClass = manifest(AksNodeClasses, metadata, { spec: DEFAULT_SPEC });
    const created = await ignoring([409], this.#scope.client.create(nodeClass));
    if (created) classes.accept(created);
  }

  #served(bootstrap: Bootstrap, settings: Settings, serverVersion: string): Joinable | ConditionError {
    const { userData, tokenExpiresAt } = bootstrap;
    const inputs = digest([userData, tokenExpiresAt, settings, serverVersion]);
    if (this.#latest?.inputs !== inputs) {
      this.#latest = { inputs, served: orConditionError(() => joinData(bootstrap, settings, serverVersion)) };
    }
    return this.#latest.served;
  }

  async #serverVersion(): Promise<string> {
    const { client } = this.#scope;
    if (!this.#server || client.clock.now() - this.#server.readAt >= VERSION_MAX_AGE_MS) {
      this.#server = { version: await serverVersion(client), readAt: client.clock.now() };
    }
    return this.#server.version;
  }
}

function fileOf(served: Served): Record<string, string> {
  return { [BOOTSTRAP_FILE]: JSON.stringify(served) };
}

/** Reports a class that the bootstrap server would refuse at every launch. */
function problemOf({ spec }: NodeClass): ConditionError | undefined {
  const invalid = (setting: string): ConditionError =>
    new ConditionError('NodeClassInvalid', `only AKS can apply ${setting}`);
  if (spec.artifactStreaming?.enabled) return invalid('spec.artifactStreaming.enabled');
  return spec.localDNS?.mode === 'Required' ? invalid('spec.localDNS.mode: Required') : undefined;
}
