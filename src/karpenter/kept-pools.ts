// The NodePools that a policy has the operator keep in a guest.
import * as z from 'zod';
import { ANNOTATIONS, DEFAULT_CLASS, MANAGED, MANAGED_BY_LABEL, OPERATOR } from '../api/names.ts';
import type { NodePoolSetting } from '../api/settings.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { LAST_APPLIED } from '../kube/objects/metadata.ts';
import { manifest, type Resource } from '../kube/objects/resources.ts';
import { managedFieldsOf } from '../kube/runtime/apply.ts';
import { disown } from '../kube/runtime/disown.ts';
import { digest } from '../util/digest.ts';
import { ownLimits, WholePool } from './ceiling.ts';
import { NodePools } from './node-pools.ts';
import { ARCHITECTURE, CAPACITY_TYPE } from './requirements.ts';

const Given = z.looseObject({
  template: z.looseObject({ spec: z.looseObject({}).prefault({}) }).prefault({}),
});

/** The spec to write. With nothing given, it launches on-demand amd64 machines from the class `default`. */
export function wantedPoolSpec({ spec = {} }: NodePoolSetting, { apiVersion, kind }: Resource): object {
  const given = Given.safeParse(spec).data;
  // The guest's API server names what is wrong with it.
  if (!given) return spec;
  const defaults = {
    nodeClassRef: { group: apiVersion.split('/')[0], kind, name: DEFAULT_CLASS },
    requirements: [
      { key: ARCHITECTURE, operator: 'In', values: ['amd64'] },
      { key: CAPACITY_TYPE, operator: 'In', values: ['on-demand'] },
    ],
  };
  return { ...given, template: { ...given.template, spec: { ...defaults, ...given.template.spec } } };
}

/** Karpenter's defaults are spelt out, since a budget of ours would take their place. */
const Budgeted = z.looseObject({
  disruption: z
    .looseObject({
      consolidateAfter: z.unknown().default('0s'),
      budgets: z.array(z.unknown()).default([{ nodes: '10%' }]),
    })
    .prefault({}),
});

/** The same pool, in which Karpenter begins to replace no drifted node. */
export function withDriftHeld(spec: object): object {
  const given = Budgeted.safeParse(spec).data;
  if (!given) return spec;
  const budgets = [...given.disruption.budgets, { nodes: '0', reasons: ['Drifted'] }];
  return { ...given, disruption: { ...given.disruption, budgets } };
}

export interface KeptPool {
  /** The pool as the guest last gave it. */
  latest: unknown;
  /** The version whose spec is known to be right. A tenant may have edited it before `latest` was read. */
  checked: WholePool['metadata'];
}

/** Creates the pool, or puts its spec back, unless it is the tenant's. */
export async function keepPool(guest: KubeClient, name: string, spec: object): Promise<KeptPool> {
  const live = await guest.get(NodePools, { name }, WholePool);
  if (live && (live.metadata.deletionTimestamp || live.metadata.labels[MANAGED_BY_LABEL] !== OPERATOR))
    return { latest: live, checked: live.metadata };
  if (live && isDeclared(live)) {
    const { resourceVersion } = live.metadata;
    const labels = { [MANAGED_BY_LABEL]: null };
    const latest = await guest.patch(NodePools, { name }, { metadata: { resourceVersion, labels } });
    return { latest, checked: live.metadata };
  }
  if (live && live.metadata.annotations[ANNOTATIONS.applied] === sealOf(spec, live))
    return { latest: live, checked: live.metadata };

  const { [ANNOTATIONS.ceiling]: ceiling, ...annotations } = live?.metadata.annotations ?? {};
  const metadata = { labels: MANAGED, ...live?.metadata, name, annotations };
  const written = WholePool.parse(await guest.writeStrictly(manifest(NodePools, metadata, { spec })));
  // The API server has added its defaults, so the seal can only be made now.
  const seal = { [ANNOTATIONS.applied]: sealOf(spec, written) };
  const sealed = await guest.patch(NodePools, { name }, { metadata: { annotations: seal } });
  const latest = (await disown(guest, NodePools, sealed, ANNOTATIONS.applied)) ?? sealed;
  return { latest, checked: written.metadata };
}

/** Whether somebody has applied a manifest to the pool, client side or server side. */
function isDeclared(pool: WholePool): boolean {
  const isApplied = managedFieldsOf(pool).some(
    ({ operation, subresource }) => operation === 'Apply' && !subresource,
  );
  return isApplied || LAST_APPLIED in pool.metadata.annotations;
}

/** Changes with the policy, and with any edit of the pool's spec. */
function sealOf(wanted: object, pool: WholePool): string {
  return digest([wanted, { ...pool.spec, limits: ownLimits(pool) ?? {} }]);
}
