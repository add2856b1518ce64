import { setTimeout as sleep } from 'node:timers/promises';
import pMap from 'p-map';
import * as z from 'zod';
import { Csr, isPendingKubeletCsr } from '../../src/approval/csr.ts';
import { NodeClaims } from '../../src/karpenter/claims.ts';
import { Csrs, Nodes, type Resource } from '../../src/kube/objects/resources.ts';
import type { Program } from '../../src/sandbox/servers/processes.ts';
import type { Cloud } from '../../src/sandbox/stand-ins/aws/cloud.ts';
import type { Instance } from '../../src/sandbox/stand-ins/aws/instances.ts';
import type { Tenant } from '../../src/sandbox/stand-ins/hypershift/tenant.ts';
import { messageOf } from '../../src/util/errors.ts';
import { addClaim, launch, submit } from './machines.ts';
import { csrOf, heartbeat, nodeOf } from './objects.ts';
import { Observer } from './observe.ts';
import { RECORDED } from './peer/recorded.ts';
import { note, rounded, timed, type Row } from './results.ts';
import { Rig, type Options } from './rig.ts';
import { cpuPercentOver, memoryOf, untilQuiet } from './usage.ts';

const SIZES = [1000, 5000];
const IDLE_MS = 30_000;
/** How often a kubelet rewrites a Node that has not changed. */
const HEARTBEAT_MS = 5 * 60_000;

/** The registered nodes of one guest, each with its claim and its instance. */
class Population {
  readonly instances: Instance[] = [];
  readonly #cloud: Cloud;
  readonly #tenant: Tenant;

  constructor(cloud: Cloud, tenant: Tenant) {
    this.#cloud = cloud;
    this.#tenant = tenant;
  }

  async growTo(size: number): Promise<void> {
    const guest = this.#tenant.guest.client;
    const added = Array.from({ length: size - this.instances.length }, () =>
      launch(this.#cloud, this.#tenant),
    );
    const register = async (instance: Instance): Promise<void> => {
      await guest.create(nodeOf(instance));
      await addClaim(guest, instance, true);
    };
    await pMap(added, register, { concurrency: 32 });
    this.instances.push(...added);
  }

  /** What a process uses while the nodes do nothing but send heartbeats. */
  async idle(program: Program): Promise<{ cpuPercent: number; privateMiB: number }> {
    await untilQuiet(program);
    const names = this.instances.map(({ privateDnsName }) => privateDnsName);
    const beat = (): void => {
      this.#tenant.guest.client
        .patch(Nodes, { name: names.pop() ?? '' }, { status: heartbeat() }, 'status')
        .catch((error: unknown) => note(`a heartbeat failed: ${messageOf(error)}`));
    };
    const timer = setInterval(beat, HEARTBEAT_MS / names.length);
    const cpuPercent = await cpuPercentOver(program, IDLE_MS).finally(() => clearInterval(timer));
    return { cpuPercent, privateMiB: memoryOf(program).privateMiB };
  }
}

export function nodeRows(options: Options): Promise<Row[]> {
  return Rig.use(options, async (rig) => {
    const tenant = await rig.serveOne();
    const peer = await peerMiBPerThousand(rig);
    await sleep(IDLE_MS);
    const emptyMiB = memoryOf(rig.operator).privateMiB;

    const population = new Population(rig.sandbox.cloud, tenant);
    const rows: Row[] = [];
    for (const size of options.quick ? SIZES.slice(0, 1) : SIZES) {
      const nodes = `${rounded(size)} nodes`;
      note(`growing to ${nodes}`);
      await population.growTo(size);
      await rig.provisioners.untilCount(1, ({ status }) => status?.nodes === size);
      const { cpuPercent, privateMiB } = await population.idle(rig.operator);
      rows.push(
        {
          measure: `Private memory per 1,000 nodes, at ${nodes}`,
          ours: (privateMiB - emptyMiB) / (size / 1000),
          unit: 'MiB',
          peer: size === 1000 ? peer : undefined,
          target: { atMost: 5 },
        },
        { measure: `${nodes} with heartbeats: CPU`, ours: cpuPercent, unit: '% of a core' },
        {
          measure: `Restart with ${nodes}, until a CSR is approved`,
          unit: 'ms',
          ...(await timeRestart(rig, tenant, population)),
        },
      );
    }
    return rows;
  });
}

async function peerMiBPerThousand(rig: Rig): Promise<number> {
  const peer = await rig.startPeer();
  if (!peer) return RECORDED.perThousandNodesMiB;
  await sleep(IDLE_MS);
  const emptyMiB = memoryOf(peer.program).privateMiB;
  const population = new Population(rig.sandbox.cloud, peer.tenant);
  await population.growTo(1000);
  const { privateMiB } = await population.idle(peer.program);
  await peer.stop();
  return privateMiB - emptyMiB;
}

/** The floor only lists the claims and the nodes' metadata. */
async function timeRestart(
  rig: Rig,
  tenant: Tenant,
  { instances }: Population,
): Promise<Pick<Row, 'ours' | 'floor'>> {
  const guest = tenant.guest.client;
  const instance = instances.at(-1);
  if (!instance) throw new Error('there is no node to make a request');
  await rig.stopOperator();
  const floor = await timed(() =>
    Promise.all([
      guest.listEach(NodeClaims, {}, () => undefined),
      guest.listEach(Nodes, { metadataOnly: true }, () => undefined),
    ]),
  );
  const kilobytes = async (resource: Resource, name: string): Promise<string> =>
    rounded(JSON.stringify(await guest.get(resource, { name }, z.unknown())).length / 1000);
  const sizes = [await kilobytes(Nodes, instance.privateDnsName), await kilobytes(NodeClaims, instance.id)];
  note(`a node and a claim are ${sizes.join(' and ')} KB of JSON`);

  await submit(guest, await csrOf(instance, 'serving'));
  const pending = new Observer(guest, { resource: Csrs, schema: Csr, keep: isPendingKubeletCsr });
  await pending.until(({ size }) => size === 1);
  const ours = await timed(async () => {
    await rig.startOperator();
    await pending.until(({ size }) => size === 0);
  });
  pending.stop();
  return { ours, floor };
}
