import { GUEST_ACCOUNT } from '../../src/api/names.ts';
import { inlineEndpoint } from '../../src/kube/kubeconfig/inline.ts';
import { namedClient } from '../../src/sandbox/servers/clients.ts';
import { CsrTimer, type Sample } from './csr-timer.ts';
import type { CsrKind } from './objects.ts';
import { RECORDED } from './peer/recorded.ts';
import { atBestConcurrency, median, note, repeat, twiceTheFloor, type Row } from './results.ts';
import { GATE_ON, Rig, type Options } from './rig.ts';

const EC2_LATENCY_MS = 100;
const SINGLES = 21;

export function csrRows(options: Options): Promise<Row[]> {
  return Rig.use(options, async (rig) => {
    const { cloud } = rig.sandbox;
    const served = await rig.serveOne();
    const ours = new CsrTimer(cloud, served);
    const floor = new CsrTimer(cloud, await rig.addCluster('floor', true, 'unserved'));
    cloud.latencyMs = EC2_LATENCY_MS;
    const peer = await measurePeer(rig);

    // Ours and the floor take turns, so that both meet the same noise.
    const compare = async (
      runs: number,
      kind: CsrKind,
      count: number,
    ): Promise<Sample & { floor: number }> => {
      note(`${count} ${kind} CSRs`);
      const samples = await repeat(runs, async () => ({
        floor: await atBestConcurrency(
          async (concurrency) => (await floor.approveUnchecked(concurrency).burst(kind, count)).ms,
        ),
        ...(await ours.burst(kind, count)),
      }));
      return {
        ms: median(samples.map(({ ms }) => ms)),
        calls: Math.max(...samples.map(({ calls }) => calls)),
        floor: median(samples.map((sample) => sample.floor)),
      };
    };
    // This one only warms up the API servers and the operator.
    await compare(1, 'client', 50);
    const burst = await compare(3, 'client', 200);
    const serving = await compare(1, 'serving', 200);
    const single = { ...(await ours.oneByOne(SINGLES)), floor: (await floor.oneByOne(SINGLES)).ms };
    const large = await repeat(options.quick ? 0 : 1, () => compare(3, 'client', 2000));
    await ours.clear();
    await rig.setPolicy({ ...GATE_ON, limits: { nodes: 250, cpu: 1000, memory: '4000Gi' } });
    await rig.provisioners.untilCount(1, ({ status }) => status?.limits !== undefined);
    ours.claimant = namedClient('karpenter', inlineEndpoint(await served.guest.accessAs(GUEST_ACCOUNT)));
    const limited = await compare(3, 'client', 200);
    ours.claimant.close();
    ours.stop();
    floor.stop();

    const fewCalls = { unit: 'calls', target: { atMost: 5 } } as const;
    return [
      {
        measure: '200 client CSRs at once',
        ours: burst.ms,
        unit: 'ms',
        peer: peer.burstMs,
        ...twiceTheFloor(burst.floor),
      },
      {
        measure: 'EC2 calls for those, from launch on',
        ours: burst.calls,
        peer: peer.burstCalls,
        ...fewCalls,
      },
      {
        measure: '200 client CSRs at once, under limits',
        ours: limited.ms,
        unit: 'ms',
        floor: limited.floor,
        target: { atMost: 1.5 * limited.floor, rule: '1.5x the floor' },
      },
      {
        measure: '200 serving CSRs at once, none prefetched',
        ours: serving.ms,
        unit: 'ms',
        floor: serving.floor,
      },
      { measure: 'EC2 calls for those', ours: serving.calls, ...fewCalls },
      ...large.map((sample): Row => ({
        measure: '2,000 client CSRs at once',
        ours: sample.ms,
        unit: 'ms',
        floor: sample.floor,
        target: { atMost: 12 * burst.ms, rule: '12x the time of 200' },
      })),
      {
        measure: 'One CSR for a launched claim, p50',
        ours: single.ms,
        unit: 'ms',
        floor: single.floor,
        peer: peer.oneCsrMs,
        target: { atMost: peer.oneCsrMs / 10, rule: '10x faster than the peer' },
      },
    ];
  });
}

async function measurePeer(rig: Rig): Promise<Pick<typeof RECORDED, 'burstMs' | 'burstCalls' | 'oneCsrMs'>> {
  const peer = await rig.startPeer();
  if (!peer) return RECORDED;
  const timer = new CsrTimer(rig.sandbox.cloud, peer.tenant);
  const single = await timer.oneByOne(SINGLES);
  const burst = await timer.burst('client', 200);
  timer.stop();
  await peer.stop();
  return { burstMs: burst.ms, burstCalls: burst.calls, oneCsrMs: single.ms };
}
