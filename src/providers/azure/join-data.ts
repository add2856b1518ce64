// What the bootstrap server is given to serve, or why nothing may launch. Pure.
import type { Settings } from '../../api/settings.ts';
import { UserDataError } from '../../bootstrap/errors.ts';
import { register } from '../../bootstrap/kubeadm.ts';
import { readUserData } from '../../bootstrap/userdata.ts';
import type { Bootstrap } from '../../contracts/bootstrap.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import type { UserData } from '../../contracts/userdata.ts';
import { MAX_CUSTOM_DATA_BYTES } from './bootstrap/reply.ts';
import type { Joinable } from './bootstrap/source.ts';
import { azureOf, ignitionGuest, providerIDPrefix, type Azure } from './settings.ts';

/** A request names no VM, so the VM fills in its own name as it boots. */
const VM_NAME = '{{ ds.meta_data.local_hostname }}';
/** Leaves room for the labels, taints and settings that each request adds. */
const HEADROOM_BYTES = 4096;

/** Throws ConditionError. The kubelet's version follows the API server's, unless `clusterAPI.version` pins it. */
export function joinData(bootstrap: Bootstrap, settings: Settings, serverVersion: string): Joinable {
  const { tokenExpiresAt } = bootstrap;
  const version = settings.clusterAPI?.version?.replace(/^v/, '') ?? serverVersion.replace(/[-+].*/, '');
  const userData = identified(bootstrap.userData, azureOf(settings));
  if (version !== serverVersion) {
    const cause = `new nodes would get kubelet ${version}, and the API server is ${serverVersion}`;
    const message = `${cause}: Karpenter would replace each of them, without end`;
    throw new ConditionError('KubeletVersionMismatch', message);
  }
  const size = Buffer.byteLength(userData.compressed('azure'));
  const limit = MAX_CUSTOM_DATA_BYTES - HEADROOM_BYTES;
  if (Math.min(size, Buffer.byteLength(userData.text())) > limit) {
    const message = `the userdata is ${size} bytes when compressed; Azure leaves it ${limit}`;
    throw new ConditionError('UserDataTooLarge', message);
  }
  return { userData: userData.text(), version, tokenExpiresAt };
}

function identified(text: string, azure: Azure): UserData {
  try {
    const userData = readUserData(text);
    if (userData.format === 'ignition') throw ignitionGuest("the cluster's template has format: ignition");
    return register(userData, { defaultName: VM_NAME, defaultProviderID: providerIDPrefix(azure) + VM_NAME });
  } catch (error) {
    if (!(error instanceof UserDataError)) throw error;
    throw new ConditionError('ShimInvalid', `the userdata cannot be used on Azure: ${error.message}`);
  }
}
