import { Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { GUEST_ACCOUNT, KARPENTER, MANAGED_SELECTOR } from '../../src/api/names.ts';
import { OWNED_KINDS } from '../../src/cluster/runtime/guest-watches.ts';
import type { KubeClient } from '../../src/kube/client/client.ts';
import { WholeObject } from '../../src/kube/objects/metadata.ts';
import * as kinds from '../../src/kube/objects/resources.ts';
import { NodePools } from '../../src/platforms/hypershift/objects.ts';
import { NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import { parseManifests } from '../../src/sandbox/servers/cluster.ts';
import { MachineDeployments } from '../../src/sandbox/stand-ins/hypershift/api.ts';
import type { Tenant } from '../../src/sandbox/stand-ins/hypershift/tenant.ts';
import { timeUntilInstalled, untilClassIsServed } from './installed.ts';
import { untilExists } from './observe.ts';
import { RECORDED } from './peer/recorded.ts';
import { median, medianOf, repeat, type Row } from './results.ts';
import { GATE_ON, Rig, type Options } from './rig.ts';
import { untilQuiet } from './usage.ts';

const RUNS = 3;

/** Each run has a new guest, since installing CRDs is most of the time. */
export function gateOnRows(options: Options): Promise<Row[]> {
  return Rig.use(options, async (rig) => {
    const turnOn = async (tenant: Tenant): Promise<void> => {
      const spec = { ...GATE_ON, aws: { roleARN: tenant.roleARN } };
      await rig.sandbox.management.client.apply(kinds.manifest(Autoprovisioners, tenant.ref, { spec }));
    };
    const time = async (tenant: Tenant, work: Promise<void>): Promise<number> =>
      (await Promise.all([timeUntilInstalled(rig.sandbox, tenant, KARPENTER), work]))[0];

    const first = await rig.addCluster('first');
    await turnOn(first);
    const fromStart = await time(first, rig.startOperator());
    const times = await repeat(RUNS, async (run) => {
      const tenant = await rig.addCluster(`gated-${run}`);
      await untilQuiet(rig.operator);
      return time(tenant, turnOn(tenant));
    });
    await rig.stopOperator();

    const floor = await medianOf(RUNS, async (run) => {
      const tenant = await rig.addCluster(`floor-${run}`);
      const install = await prepareCopy(rig.sandbox.management.client, first, tenant);
      return time(tenant, install());
    });
    const peer = await rig.startPeer();
    return [
      {
        measure: 'Gate on to Deployment and class present',
        ours: median(times),
        unit: 'ms',
        floor,
        target: { atMost: floor + 500, rule: 'within 0.5 s of the floor' },
      },
      {
        measure: 'The same from process start',
        ours: fromStart,
        unit: 'ms',
        floor,
        peer: (peer ?? RECORDED).startMs,
      },
    ];
  });
}

/** Reads what the operator made for `source`. The function that it resolves to writes the same for `target`. */
async function prepareCopy(
  management: KubeClient,
  source: Tenant,
  target: Tenant,
): Promise<() => Promise<void>> {
  const copy = async (client: KubeClient, resources: kinds.Resource[]): Promise<kinds.Manifest[]> => {
    const lists = resources.map(async (resource) => {
      const objects = await client.list(resource, WholeObject, { labelSelector: MANAGED_SELECTOR });
      return objects
        .filter(({ metadata }) => client !== management || kinds.keyOf(metadata).includes(source.name))
        .map(({ metadata: { name, namespace }, status, ...content }) =>
          kinds.manifest(resource, { name, namespace }, content),
        );
    });
    const texts = (await Promise.all(lists)).flat().map((object) => JSON.stringify(object));
    return parseManifests(texts.join('\n---\n').replaceAll(source.name, target.name));
  };
  const guest = target.guest.client;
  const inGuest = await copy(source.guest.client, OWNED_KINDS);
  const classes = await copy(source.guest.client, [NodeClassResource]);
  const shim = await copy(management, [kinds.ConfigMaps, NodePools]);
  const workload = await copy(management, [kinds.Secrets, kinds.ServiceAccounts, kinds.Deployments]);
  const applyAll = (client: KubeClient, objects: kinds.Manifest[]): Promise<unknown> =>
    Promise.all(objects.map((object) => client.apply(object)));
  const shimOutput = { namespace: target.controlPlaneNamespace, name: `${target.name}-autoprovision` };

  return async () => {
    await Promise.all([applyAll(guest, inGuest), applyAll(management, shim)]);
    await Promise.all([
      target.guest.token(GUEST_ACCOUNT),
      target.guest.token(GUEST_ACCOUNT, { audiences: ['openshift'] }),
      untilClassIsServed(guest),
      untilExists(management, MachineDeployments, shimOutput),
    ]);
    await Promise.all([...classes.map((object) => guest.create(object)), applyAll(management, workload)]);
  };
}
