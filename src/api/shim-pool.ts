import * as z from 'zod';
import { defineCrd } from '../kube/objects/crd.ts';
import { resource, type Manifest } from '../kube/objects/resources.ts';
import { GROUP, VERSION } from './names.ts';

/** A group of its own, apart from the kinds that admins write. */
export const SHIM_GROUP = `infrastructure.${GROUP}`;
export const ShimMachinePools = resource(`${SHIM_GROUP}/${VERSION}`, 'ShimMachinePool');

/** Cluster API needs an infrastructure object for each MachinePool. Defaults make this one ready by itself. */
export function shimPoolCrd(): Manifest {
  const crd = defineCrd({
    group: SHIM_GROUP,
    version: VERSION,
    kind: ShimMachinePools.kind,
    scope: 'Namespaced',
    description: "The infrastructure of the operator's own MachinePools, which never have a machine.",
    spec: z.object({}),
    status: z.object({ ready: z.boolean(), replicas: z.int() }).default({ ready: true, replicas: 0 }),
    columns: [],
  });
  return { ...crd, metadata: { ...crd.metadata, labels: { 'cluster.x-k8s.io/v1beta2': VERSION } } };
}
