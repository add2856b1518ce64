import { afterAll, afterEach, beforeAll, describe, expect } from 'vitest';
import { Autoprovisioners } from '../../../src/api/autoprovisioner.ts';
import { ConfigMaps, manifest, resource } from '../../../src/kube/objects/resources.ts';
import { RealKarpenter } from '../../../src/sandbox/real/karpenter.ts';
import { ROLE_ARN_TEMPLATE, Sandbox } from '../../../src/sandbox/sandbox.ts';
import { OPERATOR_ACCOUNT } from '../../../src/sandbox/servers/operator.ts';
import { eventually, Guest } from './guest.ts';
import { upstreamCrds } from './upstream.ts';

export const Policies = resource('autoprovision.dev/v1alpha1', 'AutoprovisionPolicy');

/** The operator with the gate on for every cluster, upstream's Karpenter, and moto. */
export class Rig {
  sandbox: Sandbox;
  real: RealKarpenter;
  operator;
  guests: Guest[] = [];

  async start(onUpstreamCrds: boolean) {
    const data =
      onUpstreamCrds &&
      Object.fromEntries(upstreamCrds().map((crd) => [crd.metadata.name, JSON.stringify(crd)]));
    this.sandbox = await Sandbox.start();
    this.real = await RealKarpenter.plugInto(this.sandbox);
    await this.startOperator();
    const spec = {
      featureGates: { Autoprovision: true },
      aws: { roleARN: ROLE_ARN_TEMPLATE },
      karpenter: data ? { crdsFrom: 'upstream' } : {},
    };
    await this.sandbox.management.apply([
      ...(data ? [manifest(ConfigMaps, { ...OPERATOR_ACCOUNT, name: 'upstream' }, { data })] : []),
      manifest(Policies, { name: 'all' }, { spec }),
    ]);
  }

  async startOperator(...args: string[]) {
    await this.operator?.kill();
    // Without a Lease, an operator that was killed does not hold up the next.
    this.operator = await this.sandbox.startOperator({
      args: ['--rotation-settle=1s', '--leader-elect=false', ...args],
    });
  }

  /** A hosted cluster whose Karpenter is running. */
  async addCluster(name: string, options = {}) {
    const tenant = await this.sandbox.addHostedCluster({ name, ...options });
    const guest = new Guest(this, tenant);
    this.guests.push(guest);
    await eventually(async () =>
      expect(await guest.condition('Ready')).toEqual(expect.objectContaining({ status: 'True' })),
    );
    guest.watch();
    return guest;
  }

  override(tenant, spec: object) {
    return this.sandbox.management.client.patch(Autoprovisioners, tenant.ref, { spec });
  }

  diagnosis() {
    const karpenter = this.real?.processes.at(-1)?.program.logs().split('\n') ?? [];
    const notable = karpenter.filter((line) => !/"message":"Starting |providers\.pricing/.test(line));
    return [this.sandbox?.diagnosis(), ...notable.slice(-30), this.real?.moto.logs().slice(-3000)].join('\n');
  }

  async close() {
    for (const guest of this.guests) guest.stop();
    await this.sandbox?.close();
    await this.real?.close();
  }
}

/** Defines the same tests twice, each time with a rig of their own: on our CRDs, and on upstream's. */
export function onBothCrdSets(define: (rig: Rig, onUpstreamCrds: boolean) => void) {
  describe.each(['built-in', 'upstream'])('on %s CRDs', (crds) => {
    const rig = new Rig();
    // The first run builds Karpenter.
    beforeAll(() => rig.start(crds === 'upstream'), 30 * 60_000);
    afterEach(({ task }) => {
      if (task.result?.state === 'fail') console.error(rig.diagnosis());
    });
    // eslint-disable-next-line no-empty-pattern -- vitest requires a pattern for the first argument
    afterAll(async ({}, suite) => {
      if (suite.result?.state === 'fail') console.error(rig.diagnosis());
      await rig.close();
    });
    define(rig, crds === 'upstream');
  });
}
