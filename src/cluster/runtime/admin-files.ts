import * as z from 'zod';
import type { Settings } from '../../api/settings.ts';
import { ConditionError, orConditionError } from '../../contracts/condition-error.ts';
import type { Provider } from '../../contracts/provider.ts';
import { gateWithoutCrd } from '../../karpenter/crashes.ts';
import { builtInCrds, crdsFrom, type CrdSet } from '../../karpenter/crds.ts';
import { FILES } from '../../karpenter/pod-files.ts';
import { checkKarpenterSettings } from '../../karpenter/settings.ts';
import { Identity } from '../../kube/objects/metadata.ts';
import type { Cache } from '../../kube/runtime/cache.ts';
import { messageOf } from '../../util/errors.ts';
import { StringMap } from '../../util/schemas.ts';
import { providerNamed, PROVIDERS } from '../providers.ts';

export const ConfigMapObject = z.object({ metadata: Identity, data: StringMap.default({}) });
export type ConfigMapObject = z.infer<typeof ConfigMapObject>;

/** The CA bundle goes into Karpenter's Secret beside the tokens, and a Secret holds at most 1 MiB. */
const MAX_BUNDLE_KIB = 768;

/** Reads the ConfigMaps in the operator's namespace that a policy's settings can name. */
export class AdminFiles {
  readonly #configMaps: Cache<ConfigMapObject>;
  readonly #namespace: string;

  constructor(configMaps: Cache<ConfigMapObject>, namespace: string) {
    this.#configMaps = configMaps;
    this.#namespace = namespace;
  }

  crds(provider: Provider, { karpenter }: Settings): CrdSet {
    const name = karpenter?.crdsFrom;
    if (name === undefined) return builtInCrds(provider.crds);
    const data = this.#data('crdsFrom', name);
    try {
      return crdsFrom(provider.crds, data);
    } catch (error) {
      throw this.#invalid('crdsFrom', name, `cannot be used: ${messageOf(error)}`);
    }
  }

  trustedCA({ karpenter }: Settings): string | undefined {
    const name = karpenter?.trustedCA;
    if (name === undefined) return undefined;
    const bundle = this.#data('trustedCA', name)[FILES.trustedCA];
    if (!bundle?.includes('-----BEGIN CERTIFICATE-----')) {
      throw this.#invalid('trustedCA', name, `has no certificate under ${FILES.trustedCA}`);
    }
    if (Buffer.byteLength(bundle) > MAX_BUNDLE_KIB * 1024) {
      throw this.#invalid('trustedCA', name, `has more than ${MAX_BUNDLE_KIB} KiB under ${FILES.trustedCA}`);
    }
    return bundle;
  }

  /** Throws for what makes a policy invalid and no schema can tell. */
  check(settings: Settings): void {
    const providers = settings.provider === undefined ? PROVIDERS : [providerNamed(settings.provider)];
    checkKarpenterSettings(settings, providers);
    this.trustedCA(settings);
    const { karpenter } = settings;
    if (karpenter?.crdsFrom === undefined) return;
    // A policy that names no provider is valid if the CRDs suit any of them. A cluster of another gets a condition.
    const sets = providers.map((provider) => orConditionError(() => this.crds(provider, settings)));
    const usable = sets.find((set): set is CrdSet => !(set instanceof ConditionError));
    const [first] = sets;
    if (!usable && first instanceof ConditionError) throw first;
    const crash = usable && gateWithoutCrd(karpenter, usable);
    if (crash) throw new Error(crash);
  }

  #data(field: string, name: string): Record<string, string> {
    const configMap = this.#configMaps.get({ namespace: this.#namespace, name });
    if (!configMap) throw this.#invalid(field, name, 'does not exist');
    return configMap.data;
  }

  #invalid(field: string, name: string, cause: string): ConditionError {
    const message = `karpenter.${field}: ConfigMap ${this.#namespace}/${name} ${cause}`;
    return new ConditionError('InvalidConfigMap', message);
  }
}
