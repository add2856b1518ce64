// Finds settings of a class that are accepted, but will not do what they seem to. Pure.
import type { Reserves } from '../../../contracts/bootstrap.ts';
import { ConditionError } from '../../../contracts/condition-error.ts';
import type { NodeClassInput } from '../../../contracts/provider.ts';
import { rootDeviceName } from './defaults.ts';
import { diskWarnings } from './disks.ts';
import { valueOf } from './fields.ts';
import type { ClassSpec, NodeClass } from './node-class.ts';

export function warningsOf(
  { spec, injected, annotationWarning }: NodeClass,
  { cluster, settings, bootstraps }: NodeClassInput,
): string[] {
  const bootstrap = injected && bootstraps.get(injected.shim);
  if (!bootstrap || bootstrap instanceof ConditionError) return [];
  const own = (field: string): boolean => !injected.supplied?.taken.includes(field);
  return [
    // Admission warns of this too, but clients such as Flux do not show its warnings.
    ...(annotationWarning ? [annotationWarning] : []),
    ...diskWarnings(spec, rootDeviceName(cluster, settings)),
    ...overruledReserves(spec, bootstrap.reserves?.fixed ?? {}, own),
  ];
}

function overruledReserves(spec: ClassSpec, fixed: Reserves, isOwn: (field: string) => boolean): string[] {
  return Object.entries(fixed).flatMap(([map, amounts]) =>
    Object.entries(amounts).flatMap(([key, amount]) => {
      const field = `kubelet.${map}.${key}`;
      const value = valueOf(spec, field);
      if (value === undefined || value === amount || !isOwn(field)) return [];
      return `a kubelet flag of the cluster sets spec.${field} to ${amount}: remove yours, or Karpenter plans with the wrong amount`;
    }),
  );
}
