import * as z from 'zod';
import { StringMap } from '../../../util/schemas.ts';

const FIXED = { cpu: '500m', memory: '1Gi', 'ephemeral-storage': '1Gi' };
/** The real figures grow with the machine. These stand for a large one. */
const AUTOMATIC = { ...FIXED, cpu: '830m', memory: '9Gi' };

const Given = z.object({ systemReserved: StringMap.default({}) });

/** What an OpenShift node of this version keeps for the system, given the settings of its pool's KubeletConfig. */
export function systemReserved(version: string, kubelet: object): Record<string, string> {
  const given = Given.parse(kubelet).systemReserved;
  const [major = 0, minor = 0] = version.split('.').map(Number);
  const sizesItself = (major > 4 || minor >= 23) && Object.keys(given).length === 0;
  return sizesItself ? AUTOMATIC : { ...FIXED, ...given };
}
