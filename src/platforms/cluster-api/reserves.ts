// How much of a machine a kubeadm node keeps from pods.
import * as z from 'zod';
import { kubeletFlags, kubeletPatches } from '../../bootstrap/kubeadm.ts';
import type { Bootstrap, Reserves } from '../../contracts/bootstrap.ts';
import type { UserData } from '../../contracts/userdata.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { Identified } from '../../kube/objects/metadata.ts';
import { ConfigMaps } from '../../kube/objects/resources.ts';
import { NamedWatches } from '../../kube/runtime/named-watches.ts';
import { readYamlDocument } from '../../util/yaml.ts';

const MAX_CONFIG_LENGTH = 32_768;
const QUANTITY = /^\d{1,19}(\.\d{1,9})?([KMGTPE]i|[mkMGTPE])?$/;
const PERCENTAGE = /^\d\d?(\.\d\d?)?%$/;

// A value that a node class could not hold is left out, since it would make the whole class invalid.
const Quantity = z
  .union([z.string(), z.number().transform(String)])
  .pipe(z.string().regex(QUANTITY))
  .optional()
  .catch(undefined);
const Threshold = z
  .union([z.string().regex(QUANTITY), z.string().regex(PERCENTAGE)])
  .optional()
  .catch(undefined);
const Reserved = z.object({ cpu: Quantity, memory: Quantity, 'ephemeral-storage': Quantity });

/** Only the values that Karpenter plans with. */
const KubeletReserves = z
  .object({
    systemReserved: Reserved.optional().catch(undefined),
    kubeReserved: Reserved.optional().catch(undefined),
    evictionHard: z
      .object({ 'memory.available': Threshold, 'nodefs.available': Threshold })
      .optional()
      .catch(undefined),
  })
  .catch({});

const FLAGS = {
  systemReserved: 'system-reserved',
  kubeReserved: 'kube-reserved',
  evictionHard: 'eviction-hard',
};
const MAPS = ['systemReserved', 'kubeReserved', 'evictionHard'] as const;

/** The ConfigMap from which `kubeadm join` takes the kubelet's configuration. */
export const KubeletConfigMap = Identified.extend({
  data: z.object({ kubelet: z.string().optional() }).optional(),
}).transform(({ metadata, data }) => ({ metadata, reserves: reservesIn(data?.kubelet ?? '') }));

/** Follows the reserves in a guest's cluster-wide kubelet configuration. */
export class ClusterReserves {
  readonly #wake: () => void;
  #watch: { client: KubeClient; maps: NamedWatches<z.infer<typeof KubeletConfigMap>> } | undefined;

  constructor(wake: () => void) {
    this.#wake = wake;
  }

  async current(client: KubeClient): Promise<Reserves> {
    if (this.#watch?.client !== client) {
      this.stop();
      this.#watch = { client, maps: new NamedWatches(client, ConfigMaps, KubeletConfigMap, this.#wake) };
    }
    const stored = await this.#watch.maps.get({ namespace: 'kube-system', name: 'kubelet-config' });
    return stored?.reserves ?? {};
  }

  stop(): void {
    this.#watch?.maps.stop();
  }
}

/** Lays the template's patches over the cluster's configuration, and its flags over both, as a node does. */
export function nodeReserves(userData: UserData, clusterWide: Reserves): Bootstrap['reserves'] {
  const layers = [clusterWide, ...kubeletPatches(userData).map(reservesIn)];
  const flags = kubeletFlags(userData);
  const defaults: Reserves = {};
  const fixed: Reserves = {};
  for (const map of MAPS) {
    const flag = flags.get(FLAGS[map]);
    // A flag replaces the whole map, also the entries that a node class gives.
    if (flag) fixed[map] = validReserves({ [map]: pairsOf(flag) })[map];
    const merged = Object.fromEntries(layers.flatMap((layer) => Object.entries(layer[map] ?? {})));
    defaults[map] = fixed[map] ?? merged;
  }
  return { defaults, fixed };
}

/** Reads `cpu=100m,memory=1Gi`, and also `memory.available<5%`. */
function pairsOf(flag: string): Record<string, string> {
  const pairs = flag.split(',').map((pair) => pair.split(/[=<]/));
  return Object.fromEntries(pairs.map(([key = '', value = '']) => [key.trim(), value.trim()]));
}

function reservesIn(yaml: string): Reserves {
  try {
    return yaml.length > MAX_CONFIG_LENGTH ? {} : validReserves(readYamlDocument(yaml));
  } catch {
    // kubeadm will not read it either, and says so on the machine.
    return {};
  }
}

function validReserves(config: unknown): Reserves {
  const parsed = KubeletReserves.parse(config);
  const reserves: Reserves = {};
  for (const map of MAPS) {
    const entries: [string, string | undefined][] = Object.entries(parsed[map] ?? {});
    reserves[map] = Object.fromEntries(entries.flatMap(([key, value]) => (value ? [[key, value]] : [])));
  }
  return reserves;
}
