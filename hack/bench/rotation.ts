import pMap from 'p-map';
import { ANNOTATIONS } from '../../src/api/names.ts';
import type { Claim } from '../../src/contracts/claim.ts';
import { ClaimObject, listClaims, NodeClaims } from '../../src/karpenter/claims.ts';
import type { KubeClient } from '../../src/kube/client/client.ts';
import { HASH, NodeClass, NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import { condition, withConditions } from '../../src/sandbox/stand-ins/loop.ts';
import { addClaim, launch } from './machines.ts';
import { FIRST_HASH } from './objects.ts';
import { Observer } from './observe.ts';
import { atBestConcurrency, rounded, timed, type Row } from './results.ts';
import { Rig, type Options } from './rig.ts';
import { untilQuiet } from './usage.ts';

const SIZES = [100, 1000];
/** The default is a minute's wait, which is no work. Half of this is spent within each rotation. */
const OPERATOR_FLAGS = ['--rotation-settle=100ms'];
const DEFAULT = { name: 'default' };

/** From a new token until every claim has the class's new hash. The benchmark plays Karpenter. */
export function rotationRows(options: Options): Promise<Row[]> {
  return Rig.use(options, async (rig) => {
    const tenant = await rig.serveOne();
    const guest = tenant.guest.client;
    const classes = new Observer(guest, { resource: NodeClassResource, schema: NodeClass });
    const claims = new Observer(guest, { resource: NodeClaims, schema: ClaimObject });
    const generation = (): number | undefined => classes.cache.get(DEFAULT)?.metadata.generation;
    const stampClass = async (hash: string): Promise<void> => {
      const conditions = withConditions([], [condition('Ready', true)], generation());
      const annotations = { ...FIRST_HASH, [HASH]: hash };
      await guest.patch(NodeClassResource, DEFAULT, { metadata: { annotations } });
      await guest.patch(NodeClassResource, DEFAULT, { status: { conditions } }, 'status');
    };
    await classes.cache.current();
    await stampClass(FIRST_HASH[HASH]);
    await rig.stopOperator();

    const rows: Row[] = [];
    for (const size of options.quick ? SIZES.slice(0, 1) : SIZES) {
      const added = Array.from({ length: size - claims.cache.size }, () => launch(rig.sandbox.cloud, tenant));
      await pMap(added, (instance) => addClaim(guest, instance, true), { concurrency: 32 });
      await rig.startOperator(OPERATOR_FLAGS);
      await rig.provisioners.untilCount(1, ({ status }) => status?.nodeClaims === size);
      const untilStamped = (hash: string | undefined): Promise<void> =>
        claims.untilCount(size, ({ annotations }) => annotations[HASH] === hash);
      await untilStamped(classes.cache.get(DEFAULT)?.hash);
      await untilQuiet(rig.operator);

      const before = generation();
      const ours = await timed(async () => {
        await tenant.rotateTokens();
        await classes.until(() => generation() !== before);
        await stampClass(String(size));
        await untilStamped(String(size));
      });
      await untilQuiet(rig.operator);
      await rig.stopOperator();
      const floor = await atBestConcurrency((concurrency) =>
        timed(() => rewriteClaims(guest, String(size), concurrency)),
      );
      rows.push({ measure: `A token rotation across ${rounded(size)} claims`, ours, unit: 'ms', floor });
    }
    classes.stop();
    claims.stop();
    return rows;
  });
}

/** Sets each claim's hash aside, and gives it back. */
async function rewriteClaims(guest: KubeClient, hash: string, concurrency: number): Promise<void> {
  const claims = await listClaims(guest);
  for (const annotations of [
    { [HASH]: null, [ANNOTATIONS.shieldedHash]: hash },
    { [HASH]: hash, [ANNOTATIONS.shieldedHash]: null },
  ]) {
    const rewrite = ({ metadata }: Claim): Promise<unknown> =>
      guest.patch(NodeClaims, metadata, { metadata: { annotations } });
    await pMap(claims, rewrite, { concurrency });
  }
}
