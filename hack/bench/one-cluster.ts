import { setTimeout as sleep } from 'node:timers/promises';
import * as z from 'zod';
import { OPERATOR } from '../../src/api/names.ts';
import { pointerHeaders } from '../../src/bootstrap/token.ts';
import type { KubeClient } from '../../src/kube/client/client.ts';
import { inlineEndpoint } from '../../src/kube/kubeconfig/inline.ts';
import { Identity } from '../../src/kube/objects/metadata.ts';
import { Secrets, type Ref } from '../../src/kube/objects/resources.ts';
import { NodeClass, NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import { namedClient } from '../../src/sandbox/servers/clients.ts';
import type { Tenant } from '../../src/sandbox/stand-ins/hypershift/tenant.ts';
import { base64, Base64Text } from '../../src/util/schemas.ts';
import { Observer } from './observe.ts';
import { RECORDED } from './peer/recorded.ts';
import { medianOf, timed, twiceTheFloor, type Row } from './results.ts';
import { Rig, writesTo, type Options } from './rig.ts';
import { memoryOf } from './usage.ts';

const IDLE_MS = 20_000;
const ROUNDS = 21;
/** Keeps the changes below the peer's limit of five writes a second. */
const PAUSE_MS = 250;

const UserData = z.object({ metadata: Identity, data: z.object({ value: Base64Text }) });

export function oneClusterRows(options: Options): Promise<Row[]> {
  return Rig.use(options, async (rig) => {
    const { management } = rig.sandbox;
    const tenant = await rig.serveOne();
    const peer = await rig.startPeer();
    const writes = async (): Promise<number> =>
      (await writesTo(management)).length + (await writesTo(tenant.guest)).length;
    const writesBefore = await writes();
    await sleep(IDLE_MS);
    const memory = memoryOf(rig.operator);
    const peerMemory = peer ? memoryOf(peer.program) : RECORDED;
    const idleWrites = (await writes()) - writesBefore;

    const secret = await shimUserData(management.client, tenant);
    const injection = await timeInjection(management.client, secret, tenant);
    const peerInjection = peer && (await timeInjection(management.client, peer.userDataSecret, peer.tenant));
    await rig.stopOperator();
    const floor = await timeBareInjection(management.client, secret, tenant);
    return [
      {
        measure: 'One cluster: RSS',
        ours: memory.residentMiB,
        unit: 'MiB',
        peer: peerMemory.residentMiB,
        target: { atMost: 110 },
      },
      {
        measure: 'One cluster: private memory',
        ours: memory.privateMiB,
        unit: 'MiB',
        peer: peerMemory.privateMiB,
      },
      {
        measure: 'One idle cluster: writes but Leases',
        ours: idleWrites,
        unit: 'writes',
        target: { atMost: 0 },
      },
      {
        measure: 'Changed userdata to updated class, p50',
        ours: injection,
        unit: 'ms',
        peer: peerInjection ?? RECORDED.injectionMs,
        ...twiceTheFloor(floor),
      },
    ];
  });
}

async function shimUserData(management: KubeClient, tenant: Tenant): Promise<Ref> {
  const named = z.object({ metadata: Identity });
  const secrets = await management.list(Secrets, named, { namespace: tenant.controlPlaneNamespace });
  const secret = secrets.find(({ metadata }) =>
    metadata.name.startsWith(`user-data-${tenant.name}-autoprovision`),
  );
  if (!secret) throw new Error(`the shim of ${tenant.key} has no userdata`);
  return secret.metadata;
}

/** From the start of a change to the event of the class that holds its marker. */
async function timeClassChange(
  tenant: Tenant,
  change: (marker: string) => Promise<unknown>,
): Promise<number> {
  const classes = new Observer(tenant.guest.client, { resource: NodeClassResource, schema: NodeClass });
  await classes.cache.current();
  const ms = await medianOf(ROUNDS, async () => {
    await sleep(PAUSE_MS);
    const marker = `marker-${Date.now()}`;
    const holdsMarker = ({ spec }: NodeClass): boolean => JSON.stringify(spec).includes(marker);
    return timed(() => Promise.all([change(marker), classes.untilCount(1, holdsMarker)]));
  });
  classes.stop();
  return ms;
}

async function timeInjection(management: KubeClient, secret: Ref, tenant: Tenant): Promise<number> {
  const original = await management.get(Secrets, secret, UserData);
  const text = original?.data.value ?? '';
  const hash = pointerHeaders(text).get('TargetConfigVersionHash') ?? '';
  return timeClassChange(tenant, (marker) => {
    // Userdata with the same config hash would be rotated in, after the settle time.
    const value = base64(text.replace(`"${hash}"`, `"${marker}"`));
    return management.patch(Secrets, secret, { data: { value } });
  });
}

/** A client that copies the Secret into the class on each event. */
async function timeBareInjection(management: KubeClient, secret: Ref, tenant: Tenant): Promise<number> {
  // The guest's admission policy lets only the operator's field manager change userdata.
  const guest = namedClient(OPERATOR, inlineEndpoint(tenant.guest.access));
  const copier = new Observer(management, {
    resource: Secrets,
    schema: UserData,
    namespace: secret.namespace,
    fieldSelector: `metadata.name=${secret.name}`,
    onChange: (current) =>
      void guest.patch(NodeClassResource, { name: 'default' }, { spec: { userData: current?.data.value } }),
  });
  const ms = await timeInjection(management, secret, tenant);
  await sleep(PAUSE_MS);
  copier.stop();
  guest.close();
  return ms;
}
