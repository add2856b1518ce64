// Builds the data that one VM boots with, from the cluster's userdata and Karpenter's request. Pure.
import { UserDataError } from '../../../bootstrap/errors.ts';
import { register } from '../../../bootstrap/kubeadm.ts';
import type { UserData } from '../../../contracts/userdata.ts';
import { base64 } from '../../../util/schemas.ts';
import { registrationOf } from './kubelet.ts';
import { linuxAdditions } from './linux.ts';
import { Refusal, type ProvisionProfile } from './profile.ts';
import { checkSupported } from './supported.ts';

export const MAX_CUSTOM_DATA_BYTES = 65_535;

/** The commands in the cluster's KubeadmConfigTemplate read this file to know which kubelet to install. */
const VERSION_FILE = '/etc/autoprovision/kubernetes-version';
/** Cluster API's userdata writes this file after a successful join. */
const JOINED_FILE = '/run/cluster-api/bootstrap-success.complete';
/** Karpenter gives up on a node after 15 minutes. */
const JOIN_TIMEOUT_SECONDS = 840;

// Azure runs this script on the VM. If it fails, Karpenter deletes the VM at once. No request data goes into it.
const CSE = [
  `timeout ${JOIN_TIMEOUT_SECONDS} cloud-init status --wait > /dev/null`,
  `test -f ${JOINED_FILE} || { echo "kubeadm join did not succeed: see /var/log/cloud-init-output.log" >&2; exit 1; }`,
  `test "$(kubelet --version)" = "Kubernetes v$(cat ${VERSION_FILE})" || { echo "the kubelet is not the version in ${VERSION_FILE}" >&2; exit 1; }`,
].join('; ');

export interface JoinData {
  userData: UserData;
  /** The kubelet's version. */
  version: string;
}

export interface NodeBootstrapping {
  customData: string;
  cse: string;
  /** The schema requires these two, and Karpenter reads neither. */
  osImageConfig: object;
  sigImageConfig: object;
}

/** Throws Refusal. */
export function reply({ userData, version }: JoinData, profile: ProvisionProfile): NodeBootstrapping {
  checkSupported(profile);
  if (profile.orchestratorVersion !== version) {
    const asked = JSON.stringify(profile.orchestratorVersion);
    const cause = `new nodes get kubelet ${version}, and Karpenter would replace them for not being ${asked}`;
    throw new Refusal(409, `provisionProfile.orchestratorVersion cannot be honoured: ${cause}`);
  }
  const { files = [], units } = linuxAdditions(profile);
  const versionFile = { path: VERSION_FILE, content: `${version}\n`, mode: 0o644 };
  const customData = fitted(registered(userData, profile).add({ files: [versionFile, ...files], units }));
  return { customData: base64(customData), cse: CSE, osImageConfig: {}, sigImageConfig: {} };
}

function registered(userData: UserData, profile: ProvisionProfile): UserData {
  try {
    return register(userData, registrationOf(profile));
  } catch (error) {
    if (!(error instanceof UserDataError)) throw error;
    throw new Refusal(422, `a label or taint cannot be honoured: ${error.message}`);
  }
}

function fitted(userData: UserData): string {
  const plain = userData.text();
  if (Buffer.byteLength(plain) <= MAX_CUSTOM_DATA_BYTES) return plain;
  const packed = userData.compressed('azure');
  const size = Buffer.byteLength(packed);
  if (size <= MAX_CUSTOM_DATA_BYTES) return packed;
  throw new Refusal(
    422,
    `the custom data is ${size} bytes when compressed, and Azure takes ${MAX_CUSTOM_DATA_BYTES}`,
  );
}
