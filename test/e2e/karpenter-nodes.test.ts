// The main job with upstream's Karpenter: from a pending pod to a node and back, on the CRDs and rights that we install.
import { readlinkSync } from 'node:fs';
import { decodeJwt } from 'jose';
import { beforeAll, expect, test } from 'vitest';
import * as z from 'zod';
import { ANNOTATIONS, KARPENTER } from '../../src/api/names.ts';
import { findCondition } from '../../src/kube/objects/metadata.ts';
import {
  ConfigMaps,
  Crds,
  Csrs,
  manifest,
  Nodes,
  Pods,
  resource,
  Secrets,
} from '../../src/kube/objects/resources.ts';
import { nodePool } from '../../src/sandbox/stand-ins/demand.ts';
import { NodeClaims, NodeClasses, NodePools } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { Base64Text } from '../../src/util/schemas.ts';
import { holds, KARPENTER_USER } from './karpenter/guest.ts';
import { onBothCrdSets, Policies } from './karpenter/rig.ts';

const CRD_NAMES = ['ec2nodeclasses.karpenter.k8s.aws', 'nodeclaims.karpenter.sh', 'nodepools.karpenter.sh'];
const Overlays = resource('karpenter.sh/v1alpha1', 'NodeOverlay');

onBothCrdSets((rig, onUpstreamCrds) => {
  let guest;
  let crdsAtStart;
  const awsActions = new Set();
  const crdsOf = (client) => Promise.all(CRD_NAMES.map((name) => client.get(Crds, { name }, z.any())));
  const running = () => guest.karpenters().map(({ program }) => program.running);

  beforeAll(async () => {
    rig.sandbox.workloads.launcher = async (launch) => {
      crdsAtStart ??= await crdsOf(rig.guests[0].client);
      return rig.real.launch(launch);
    };
    rig.real.moto.beforeCall = (action) => void awsActions.add(action);
    guest = await rig.addCluster('nodes', { multiArch: true });
  });

  test('the CRDs were established before Karpenter started', () => {
    expect(crdsAtStart.map((crd) => holds(crd, 'Established'))).toEqual([true, true, true]);
    const { description } = crdsAtStart[1].spec.versions[0].schema.openAPIV3Schema;
    expect(description === 'One machine that Karpenter has asked the cloud for.').toBe(!onUpstreamCrds);
  });

  test('Karpenter, which listens on every interface, has a network of its own', () => {
    const network = (pid) => readlinkSync(`/proc/${pid}/ns/net`);
    expect(network(guest.karpenters()[0].program.pid)).not.toBe(network(process.pid));
  });

  test.each(['amd64', 'arm64'])(
    'a pending %s pod gets a node, which goes when the pod does',
    async (arch) => {
      const pool = arch === 'amd64' ? 'default' : arch;
      await guest.addPool(pool, { arch });
      const [claim] = await guest.addNodes(pool, 1);
      const { nodeName } = claim.status;
      const instance = await guest.instanceOf(claim);
      expect(instance).toMatchObject({
        userData: await guest.shimUserData(),
        imageId: rig.sandbox.cloud.image(guest.tenant.settings.version, arch),
        privateDnsName: nodeName,
      });
      expect(holds(claim, 'Registered')).toBe(true);
      await expect.poll(() => rig.sandbox.machines.get(instance.id).stage).toBe('joined');
      const csrs = await guest.client.list(Csrs, z.any());
      expect(csrs.filter((csr) => !holds(csr, 'Approved') || !csr.status.certificate)).toEqual([]);
      expect(new Set(csrs.map(({ spec }) => spec.signerName))).toEqual(
        new Set(['kubernetes.io/kube-apiserver-client-kubelet', 'kubernetes.io/kubelet-serving']),
      );
      expect((await guest.get(Nodes, nodeName)).spec.taints).toBeUndefined();
      const pods = () => guest.client.list(Pods, z.any());
      await expect.poll(pods).toMatchObject([{ spec: { nodeName }, status: { phase: 'Running' } }]);
      await expect.poll(() => guest.status()).toMatchObject({ nodes: 1, nodeClaims: 1, vCPUs: 4 });
      await guest.checkDrift();
      expect(guest.drifted.size).toBe(0);

      await guest.client.patch(
        NodePools,
        { name: pool },
        { spec: { disruption: { consolidateAfter: '0s' } } },
      );
      await guest.client.delete(Pods, (await pods())[0].metadata);
      await expect.poll(() => guest.instances()).toEqual([]);
      await expect.poll(() => guest.claims()).toEqual([]);
      expect(await guest.get(Nodes, nodeName)).toBeUndefined();
    },
  );

  test('Karpenter takes up a renewed token without a restart', async () => {
    const { client } = rig.sandbox.management;
    const ref = { namespace: guest.tenant.controlPlaneNamespace, name: KARPENTER };
    const stored = async () => {
      const { metadata, data } = await client.get(Secrets, ref, z.any());
      const credential = `JTI=${decodeJwt(Base64Text.parse(data['guest-token'])).jti}`;
      return { credential, renewal: JSON.parse(metadata.annotations[ANNOTATIONS.tokens]) };
    };
    const inUse = async () => (await guest.cluster.writes({ user: KARPENTER_USER })).at(-1).credential;
    const old = await stored();
    expect(await inUse()).toBe(old.credential);

    const due = JSON.stringify({ ...old.renewal, renewAt: Date.now() });
    await client.patch(Secrets, ref, { metadata: { annotations: { [ANNOTATIONS.tokens]: due } } });
    await expect.poll(async () => (await stored()).credential).not.toBe(old.credential);
    // client-go reads the file again once a minute.
    await expect.poll(inUse, { interval: 1000 }).toBe((await stored()).credential);
    await guest.addNodes('default', 1);
    expect(running()).toEqual([true]);
  });

  test('a class that is not injected yet keeps its pool from being Ready, until it is', async () => {
    await rig.operator.kill();
    await guest.cluster.apply([
      manifest(NodeClasses, { name: 'early' }),
      nodePool({ name: 'early', nodeClass: 'early' }),
    ]);
    const ready = async (kind) =>
      findCondition((await guest.get(kind, 'early')).status.conditions, 'Ready').status;
    await expect.poll(() => Promise.all([NodeClasses, NodePools].map(ready))).toEqual(['False', 'False']);

    await rig.startOperator();
    await expect.poll(() => Promise.all([NodeClasses, NodePools].map(ready))).toEqual(['True', 'True']);
    expect(guest.karpenters()[0].program.logs()).not.toMatch(/panic/i);
  });

  test('a change of settings hands over to a new Karpenter, which can use a NodeOverlay', async () => {
    const instances = await guest.instanceIDs();
    const karpenter = { featureGates: { NodeOverlay: true } };
    await rig.sandbox.management.apply([manifest(Policies, { name: 'overlays' }, { spec: { karpenter } })]);
    const requirements = [{ key: 'kubernetes.io/arch', operator: 'In', values: ['arm64'] }];
    await guest.cluster.apply([
      manifest(Overlays, { name: 'discount' }, { spec: { requirements, priceAdjustment: '-10%' } }),
    ]);

    await expect.poll(async () => holds(await guest.get(Overlays, 'discount'), 'Ready')).toBe(true);
    expect(running()).toEqual([false, true]);
    await guest.checkDrift();
    expect(guest.drifted.size).toBe(0);
    expect(await guest.instanceIDs()).toEqual(instances);
  });

  test('Karpenter was refused nothing', async () => {
    expect(guest.refusals()).toEqual([]);
    const writes = await guest.cluster.writes({ user: KARPENTER_USER });
    expect(writes.length).toBeGreaterThan(20);
    expect(writes.filter(({ code }) => [401, 403, 422].includes(code))).toEqual([]);
  });

  test('the policies of `autoprovision iam` name every AWS action that was called', async () => {
    const { stdout, stderr, code } = await rig.sandbox.cli(['iam', guest.tenant.key, '-o', 'json']);
    expect(code, stderr).toBe(0);
    const { trustPolicy, permissionPolicy } = JSON.parse(stdout);
    const allowed = [...trustPolicy.Statement, ...permissionPolicy.Statement].flatMap(({ Action }) => Action);
    expect(allowed.map((action) => action.split(':')[1])).toEqual(expect.arrayContaining([...awsActions]));
    expect([...awsActions]).toEqual(expect.arrayContaining(['CreateFleet', 'TerminateInstances']));
  });

  test('an edited CRD is restored', async () => {
    const name = 'nodepools.karpenter.sh';
    const { spec } = await guest.get(Crds, name);
    const [version] = spec.versions;
    const versions = [{ ...version, additionalPrinterColumns: [], subresources: { status: {} } }];
    const edited = await guest.client.patch(Crds, { name }, { spec: { versions } });
    expect(edited.spec).not.toEqual(spec);
    await expect.poll(async () => (await guest.get(Crds, name)).spec).toEqual(spec);
  });

  test('an upgrade that storedVersions forbids is reported, and holds Karpenter back', async () => {
    const { management } = rig.sandbox;
    const current = await crdsOf(guest.client);
    const next = current.map(({ metadata, spec }) => {
      const versions = spec.versions.map((version) => ({ ...version, name: 'v2' }));
      return [
        metadata.name,
        JSON.stringify(manifest(Crds, { name: metadata.name }, { spec: { ...spec, versions } })),
      ];
    });
    await management.apply([
      manifest(
        ConfigMaps,
        { namespace: 'autoprovision-system', name: 'next' },
        { data: Object.fromEntries(next) },
      ),
    ]);
    const karpenter = { image: 'images.example/karpenter:2.0.0', crdsFrom: 'next' };
    await management.apply([manifest(Policies, { name: 'next' }, { spec: { priority: 1, karpenter } })]);

    await expect
      .poll(() => guest.condition('KarpenterUpToDate'))
      .toMatchObject({
        status: 'False',
        reason: 'CrdUpgradeBlocked',
        message: expect.stringContaining('storedVersions'),
      });
    expect((await guest.status()).karpenterVersion).toBe('1.14.1');
    expect(running()).toEqual([false, true]);
    expect(await crdsOf(guest.client)).toEqual(current);
    await management.client.delete(Policies, { name: 'next' });
  });

  test('switching off stops Karpenter, and deletes no CRD, class or pool', async () => {
    for (const { metadata } of await guest.client.list(Pods, z.any()))
      await guest.client.delete(Pods, metadata);
    for (const { metadata } of guest.claims()) await guest.client.delete(NodeClaims, metadata);
    await expect.poll(() => guest.claims()).toEqual([]);
    await rig.override(guest.tenant, { featureGates: { Autoprovision: false } });
    await expect.poll(async () => (await guest.status()).phase).toBe('Disabled');

    expect(running()).toEqual([false, false]);
    const identities = (crds) => crds.map(({ metadata }) => [metadata.uid, metadata.deletionTimestamp]);
    expect(identities(await crdsOf(guest.client))).toEqual(identities(crdsAtStart));
    expect(await guest.get(NodeClasses, 'default')).toBeDefined();
    expect(await guest.get(NodePools, 'default')).toBeDefined();
  });
});
