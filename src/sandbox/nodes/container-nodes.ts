import { existsSync, lstatSync, readFileSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf } from '../../util/errors.ts';
import { scratchFolder, type Program } from '../servers/processes.ts';
import type { MachineIdentity } from '../stand-ins/boot.ts';
import { Records } from '../state/records.ts';
import { KUBELET_PKI } from './address.ts';
import { ensureImage } from './image.ts';
import { STEPS, type Boot, type Image, type Step } from './inside.ts';
import { Network } from './network.ts';
import { isNodeAddress, SUBNET } from './subnet.ts';

/** A real kubelet and containerd in namespaces of their own, seen from outside. */
class ContainerNode {
  /** The node's root folder. */
  readonly disk: string;
  #program: Program | undefined;
  #boot: Boot;
  #step: Step | undefined;
  #fault: string | undefined;
  readonly #network: Network;

  constructor(network: Network, boot: Boot) {
    this.#network = network;
    this.#boot = boot;
    this.disk = boot.disk;
    this.#start();
  }

  get address(): string {
    return this.#boot.address;
  }

  /** The process outside the node's PID namespace whose child is the entrypoint. */
  get pid(): number | undefined {
    return this.#program?.pid;
  }

  get clientCertificate(): { cert: string } | undefined {
    return this.#certificate('client');
  }

  get servingCertificate(): { cert: string } | undefined {
    return this.#certificate('server');
  }

  /** What it is waiting for, until it has `joined`. */
  get stage(): string {
    if (!this.#program?.running) return 'power-off';
    if (this.#step !== 'kubelet') return this.#step ?? 'power-on';
    if (!this.clientCertificate) return 'client-csr';
    return this.servingCertificate ? 'joined' : 'serving-csr';
  }

  /** The output of Ignition, containerd and the kubelet since the last start. */
  logs(): string {
    return [this.#program?.logs(), this.#fault].filter(Boolean).join('\n');
  }

  /** Cuts the power, and boots again from the same disk. The cloud's record is not told of a new address. */
  async restart(address = this.address): Promise<void> {
    const fault = addressFault(address);
    if (fault) throw new Error(fault);
    await this.stop();
    this.#boot = { ...this.#boot, address };
    this.#start();
  }

  async stop(): Promise<void> {
    await this.#program?.kill();
  }

  #start(): void {
    this.#step = undefined;
    this.#fault = addressFault(this.address);
    if (this.#fault) return;
    const fail = (error: unknown): void => void (this.#fault = messageOf(error));
    const follow = (text: string): void => {
      for (const step of STEPS.filter((name) => text.split('\n').includes(name))) {
        this.#step = step;
        if (step === 'network' && this.#program) this.#network.plugIn(this.#program).catch(fail);
      }
    };
    try {
      const stdin = JSON.stringify(this.#boot);
      this.#program = this.#network.startNode({ name: this.#boot.nodeName, stdin, onOutput: follow });
    } catch (error) {
      fail(error);
    }
  }

  #certificate(kind: 'client' | 'server'): { cert: string } | undefined {
    // The kubelet's link to its current certificate is absolute, and so means nothing out here.
    const link = join(this.disk, KUBELET_PKI, `kubelet-${kind}-current.pem`);
    if (!lstatSync(link, { throwIfNoEntry: false })) return undefined;
    const path = join(this.disk, readlinkSync(link));
    return existsSync(path) ? { cert: readFileSync(path, 'utf8') } : undefined;
  }
}

function addressFault(address: string): string | undefined {
  return isNodeAddress(address)
    ? undefined
    : `${address} is not a node's address in ${SUBNET.base}/${SUBNET.prefix}`;
}

/** The container nodes that are powered on, by instance id, and their network. */
export class ContainerNodes {
  readonly network: Network;
  readonly #image: Image;
  readonly #disks: Records;
  readonly #running = new Map<string, ContainerNode>();
  readonly #halting = new Set<Promise<void>>();

  private constructor(image: Image, network: Network, disks: Records) {
    this.#image = image;
    this.network = network;
    this.#disks = disks;
  }

  /** `records` keeps the disks and the gateway's ports. */
  static async start(records = new Records(scratchFolder('nodes'))): Promise<ContainerNodes> {
    const image = await ensureImage();
    return new ContainerNodes(image, await Network.start(image, records), records.child('machines'));
  }

  /** Boots from the disk of that id, if there is one. */
  boot(id: string, { addresses, ...identity }: MachineIdentity): ContainerNode {
    if (this.#running.has(id)) throw new Error(`${id} is already running`);
    const address = addresses.find(({ type }) => type === 'InternalIP')?.address ?? '';
    const disk = this.#disks.child(id).folder;
    const node = new ContainerNode(this.network, { ...identity, address, disk, image: this.#image });
    this.#running.set(id, node);
    return node;
  }

  get(id: string): ContainerNode | undefined {
    return this.#running.get(id);
  }

  /** The last lines of each node that has not joined. */
  stuck(): string[] {
    return [...this.#running]
      .filter(([, { stage }]) => stage !== 'joined')
      .map(([id, node]) => {
        const tail = node.logs().trimEnd().split('\n').slice(-15);
        return [`node ${id} waits at ${node.stage}:`, ...tail].join('\n  ');
      });
  }

  /** Ends a node for good, with its disk. */
  halt(id: string): void {
    const node = this.#running.get(id);
    if (!node) return;
    this.#running.delete(id);
    const halting = node.stop().then(() => {
      this.#halting.delete(halting);
      this.#disks.child(id).erase();
    });
    this.#halting.add(halting);
  }

  /** Powers every node off, and keeps the disks. */
  async close(): Promise<void> {
    await Promise.all([...this.#halting, ...[...this.#running.values()].map((node) => node.stop())]);
    await this.network.close();
  }
}
