// Finds disk settings that were written for another image, whose own userdata would have set the disks up. Pure.
import * as z from 'zod';
import { GIB, quantityOf } from '../../../kube/objects/quantity.ts';
import { shortList } from '../../../util/schemas.ts';
import type { ClassSpec } from './node-class.ts';

/** OpenShift's own image takes 16 GiB, and the containers that every node runs take several more. */
export const SMALLEST_ROOT_GIB = 30;

export const RAID_UNSUPPORTED =
  'spec.instanceStorePolicy is not supported: nothing on these nodes mounts the instance store, and Karpenter ' +
  'would count it as ephemeral storage. Remove it, and size the root volume in spec.blockDeviceMappings';

const Mappings = shortList(
  z.object({
    deviceName: z.string().optional(),
    rootVolume: z.boolean().optional(),
    ebs: z.object({ volumeSize: z.string().max(32).optional() }).optional(),
  }),
);

export function smallRootAdvice(device: string): string {
  return `the root volume ${device} holds the system, all container images and the pods' ephemeral storage: give it at least ${SMALLEST_ROOT_GIB}Gi`;
}

export function diskWarnings(spec: ClassSpec, rootDevice: string): string[] {
  const warnings = spec.instanceStorePolicy === undefined ? [] : [RAID_UNSUPPORTED];
  const mappings = Mappings.safeParse(spec.blockDeviceMappings).data;
  if (!mappings) return warnings;

  const root = mappings.find(({ deviceName }) => deviceName === rootDevice);
  if (!root) {
    const fault = "spec.blockDeviceMappings leaves the root volume at the image's own size";
    return [...warnings, `${fault}, but ${smallRootAdvice(rootDevice)}`];
  }
  const size = root.ebs?.volumeSize ?? '';
  if (quantityOf(size) < SMALLEST_ROOT_GIB * GIB)
    warnings.push(`${size} is too small, as ${smallRootAdvice(rootDevice)}`);
  const planned = mappings.find(({ rootVolume }) => rootVolume) ?? mappings.at(-1);
  if (planned !== root) {
    warnings.push(
      `Karpenter plans ephemeral storage with a disk that nothing mounts: set rootVolume: true on ${rootDevice}`,
    );
  }
  return warnings;
}

/** The size of each disk of the class. It is undefined where the class leaves it to a snapshot. */
export function volumeSizes(spec: ClassSpec): (string | undefined)[] {
  const mappings = Mappings.safeParse(spec.blockDeviceMappings ?? []).data;
  return mappings?.map(({ ebs }) => ebs?.volumeSize) ?? [undefined];
}
