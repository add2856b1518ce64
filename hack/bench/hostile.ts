import { inlineEndpoint } from '../../src/kube/kubeconfig/inline.ts';
import { namedClient } from '../../src/sandbox/servers/clients.ts';
import { BOOTSTRAPPER } from '../../src/sandbox/stand-ins/csr.ts';
import {
  floodWithBulk,
  floodWithClaims,
  floodWithClasses,
  floodWithCsrs,
} from '../../test/support/floods.ts';
import { misbehave } from '../../test/support/hostile-server.ts';
import { CsrTimer } from './csr-timer.ts';
import { note, type Row } from './results.ts';
import { Rig, type Options } from './rig.ts';
import { memoryOf } from './usage.ts';

const SINGLES = 21;
const EC2_LATENCY_MS = 100;
const MISBEHAVIOURS = ['an endless watch line', 'endless watch events', 'no answer'] as const;

/** What one guest that does its worst costs the guest beside it. */
export function hostileRows(options: Options): Promise<Row[]> {
  return Rig.use(options, async (rig) => {
    const { sandbox } = rig;
    const neighbour = new CsrTimer(sandbox.cloud, await rig.serveOne());
    const hostile = await rig.addCluster('hostile');
    await rig.untilReady(2);
    sandbox.cloud.latencyMs = EC2_LATENCY_MS;
    // This one only warms up the API server and the operator.
    await neighbour.burst('client', 50);
    const alone = await neighbour.oneByOne(SINGLES);
    const rows: Row[] = [{ measure: 'One CSR beside a quiet guest, p50', ours: alone.ms, unit: 'ms' }];
    const measureBeside = async (what: string): Promise<void> => {
      const { ms } = await neighbour.oneByOne(SINGLES);
      const target = { atMost: 2 * alone.ms, rule: '2x beside a quiet one' };
      rows.push({ measure: `One CSR beside a guest with ${what}, p50`, ours: ms, unit: 'ms', target });
    };

    for (const how of MISBEHAVIOURS) {
      const behave = await misbehave(sandbox, hostile, how);
      await measureBeside(how);
      await behave();
    }
    await rig.untilReady(2);

    note('flooding a guest');
    const guest = hostile.guest.client;
    const bootstrapper = namedClient('kubelet', inlineEndpoint(await hostile.guest.accessAs(BOOTSTRAPPER)));
    await floodWithClaims(guest, 10_000);
    await floodWithCsrs(bootstrapper, 10_000);
    await floodWithClasses(guest, 1000);
    await floodWithBulk(guest, 60);
    await measureBeside('10,000 junk CSRs and claims, 1,000 classes and megabyte objects');
    bootstrapper.close();
    neighbour.stop();
    const { peakMiB } = memoryOf(rig.operator);
    return [
      ...rows,
      { measure: 'Peak RSS through all of that', ours: peakMiB, unit: 'MiB', target: { atMost: 512 } },
    ];
  });
}
