import { isIP } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import * as z from 'zod';
import { bearerToken } from '../../bootstrap/token.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { ignoring } from '../../kube/client/errors.ts';
import {
  inlineEndpoint,
  parseInlineKubeconfig,
  type InlineKubeconfig,
} from '../../kube/kubeconfig/inline.ts';
import { keyOf, manifest, Nodes, Pods } from '../../kube/objects/resources.ts';
import { messageOf } from '../../util/errors.ts';
import { jsonText } from '../../util/schemas.ts';
import { namedClient } from '../servers/clients.ts';
import { requireLoopback } from '../servers/loopback.ts';
import type { KeyPair } from '../servers/pki.ts';
import { KubeletConfig, ReservedCpu, type KubeletSetup, type MachineIdentity } from './boot.ts';
import { kubeadmJoin } from './cluster-api/kubeadm-join.ts';
import { obtainCertificate } from './csr.ts';
import { BOOTSTRAP_KUBECONFIG, fetchPayload, KUBELET_CONFIG, PAYLOAD_ARCH } from './ignition.ts';
import { condition, Loop, withConditions } from './loop.ts';
import { confirmDeletion, Pod } from './pods.ts';

/** What a machine is waiting for, until it has `joined`. */
export type Stage = 'ignition' | 'client-csr' | 'registration' | 'serving-csr' | 'joined';

const RETRY_MS = 500;

async function fromIgnitionServer(
  { userData, labels }: MachineIdentity,
  signal: AbortSignal,
): Promise<KubeletSetup> {
  const files = await fetchPayload(userData, signal);
  const arch = labels['kubernetes.io/arch'] ?? 'amd64';
  const payloadArch = files.get(PAYLOAD_ARCH)?.toLowerCase() ?? 'multi';
  if (payloadArch !== 'multi' && payloadArch !== arch) throw new Error(`the release does not run on ${arch}`);
  return {
    access: parseInlineKubeconfig(files.get(BOOTSTRAP_KUBECONFIG) ?? ''),
    config: jsonText(KubeletConfig).parse(files.get(KUBELET_CONFIG)),
  };
}

/** What a first boot leaves a machine with. */
export const Enrolment = z.object({
  access: z.object({ server: z.string(), ca: z.string(), cert: z.string(), key: z.string() }),
  config: KubeletConfig,
});
type Enrolment = z.infer<typeof Enrolment>;

/** Lets a machine boot again as the same node. */
export interface Disk {
  enrolment: Enrolment | undefined;
  save(enrolment: Enrolment): void;
}

/** A stand-in for a machine and its kubelet. Its requests, certificates and Node are real; its pods do not run. */
export class Machine {
  readonly identity: MachineIdentity;
  stage: Stage = 'ignition';
  /** Why the current stage last failed. It is tried again until the machine stops. */
  error: string | undefined;
  kubeletConfig: KubeletConfig | undefined;
  clientCertificate: KeyPair | undefined;
  servingCertificate: KeyPair | undefined;
  readonly #stop = new AbortController();
  #kubelet: KubeClient | undefined;

  constructor(identity: MachineIdentity, disk?: Disk) {
    this.identity = identity;
    // Only being stopped ends a boot early.
    this.#boot(disk).catch(() => undefined);
  }

  stop(): void {
    this.#stop.abort();
  }

  /** Asks for a serving certificate, as a kubelet does at first and at each renewal. */
  async renewServingCertificate(): Promise<KeyPair> {
    if (!this.#kubelet) throw new Error('the machine has no client certificate yet');
    const { nodeName, addresses } = this.identity;
    const names = [...new Set(addresses.map(({ address }) => address))];
    const dnsNames = names.filter((name) => !isIP(name));
    const ipAddresses = names.filter((name) => isIP(name));
    const csr = { kind: 'serving', nodeName, dnsNames, ipAddresses } as const;
    this.servingCertificate = await obtainCertificate(this.#kubelet, csr, this.#stop.signal);
    return this.servingCertificate;
  }

  async #boot(disk: Disk | undefined): Promise<void> {
    const { access, config } = disk?.enrolment ?? (await this.#enrol());
    disk?.save({ access, config });
    this.kubeletConfig = config;
    this.clientCertificate = { cert: access.cert, key: access.key };

    const kubelet = this.#connect(access);
    this.#kubelet = kubelet;
    await this.#pass('registration', () => this.#register(kubelet, config));
    this.#tendPods(kubelet);
    if (config.serverTLSBootstrap !== false)
      await this.#pass('serving-csr', () => this.renewServingCertificate());
    this.stage = 'joined';
  }

  async #enrol(): Promise<Enrolment> {
    const { signal } = this.#stop;
    const setUp = bearerToken(this.identity.userData) ? fromIgnitionServer : kubeadmJoin;
    const { access, config, node } = await this.#pass('ignition', () => setUp(this.identity, signal));
    Object.assign(this.identity, node);
    const { nodeName } = this.identity;
    this.kubeletConfig = config;

    const bootstrapper = this.#connect(access);
    const certificate = await this.#pass('client-csr', () =>
      obtainCertificate(bootstrapper, { kind: 'client', nodeName }, signal),
    );
    bootstrapper.close();
    return { access: { server: access.server, ca: access.ca, ...certificate }, config };
  }

  async #pass<T>(stage: Stage, attempt: () => Promise<T>): Promise<T> {
    const { signal } = this.#stop;
    this.stage = stage;
    for (;;) {
      try {
        const result = await attempt();
        signal.throwIfAborted();
        this.error = undefined;
        return result;
      } catch (error) {
        this.error = messageOf(error);
        await sleep(RETRY_MS, undefined, { signal });
      }
    }
  }

  #connect(access: InlineKubeconfig): KubeClient {
    requireLoopback(access.server);
    const client = namedClient('kubelet', inlineEndpoint(access));
    this.#stop.signal.addEventListener('abort', () => client.close());
    return client;
  }

  async #register(kubelet: KubeClient, config: KubeletConfig): Promise<void> {
    const { nodeName: name, providerID, cpus, addresses } = this.identity;
    const labels = { 'kubernetes.io/os': 'linux', 'kubernetes.io/hostname': name, ...this.identity.labels };
    const capacity = {
      cpu: String(cpus),
      memory: `${cpus * 4}Gi`,
      'ephemeral-storage': '120Gi',
      pods: String(config.maxPods),
    };
    const { systemReserved, kubeReserved } = ReservedCpu.parse(config);
    const millicores = cpus * 1000 - (systemReserved?.cpu ?? 0) - (kubeReserved?.cpu ?? 0);
    const status = {
      addresses,
      capacity,
      allocatable: { ...capacity, cpu: `${millicores}m` },
      conditions: withConditions([], [condition('Ready', true, 'KubeletReady')]),
      nodeInfo: { kubeletVersion: 'stand-in' },
    };
    const spec = { providerID, taints: config.registerWithTaints };
    await ignoring([409], kubelet.create(manifest(Nodes, { name, labels }, { spec, status })));
  }

  /** Reports each pod as running, and confirms each deletion, which a drain waits for. */
  #tendPods(kubelet: KubeClient): void {
    const loop = new Loop(kubelet, (message) => (this.error = message), tend);
    const fieldSelector = `spec.nodeName=${this.identity.nodeName}`;
    const pods = loop.watch({ resource: Pods, schema: Pod, fieldSelector }, (pod) => [keyOf(pod.metadata)]);
    this.#stop.signal.addEventListener('abort', () => loop.stop());

    async function tend(key: string): Promise<void> {
      const pod = pods.get(key);
      if (pod?.metadata.deletionTimestamp) {
        await confirmDeletion(loop.client, pod);
      } else if (pod?.status.phase === 'Pending') {
        const conditions = withConditions([], [condition('PodScheduled', true), condition('Ready', true)]);
        await loop.setStatus(Pods, pod, { phase: 'Running', conditions });
      }
    }
  }
}

/** The machines that are powered on, by instance id. */
export class Machines {
  readonly #running = new Map<string, Machine>();

  boot(id: string, identity: MachineIdentity, disk?: Disk): Machine {
    this.halt(id);
    const machine = new Machine(identity, disk);
    this.#running.set(id, machine);
    return machine;
  }

  get(id: string): Machine | undefined {
    return this.#running.get(id);
  }

  /** One line for each machine that has not joined. */
  stuck(): string[] {
    return [...this.#running]
      .filter(([, { stage }]) => stage !== 'joined')
      .map(([id, { stage, error = 'no error' }]) => `machine ${id} waits at ${stage}: ${error}`);
  }

  halt(id: string): void {
    this.#running.get(id)?.stop();
    this.#running.delete(id);
  }

  haltAll(): void {
    for (const id of this.#running.keys()) this.halt(id);
  }
}
