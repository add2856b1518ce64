// Checks that a node which joins with kubeadm can do what a request asks. Pure.
import { Refusal, type ProvisionProfile } from './profile.ts';

const LINUX = 2;
const UBUNTU = 1;
const AZURE_LINUX = 7;

/** Refuses the setting at a path of `provisionProfile`. */
export function unsupported(field: string, cause: string): Refusal {
  return new Refusal(422, `provisionProfile.${field} cannot be honoured: ${cause}`);
}

/** Throws for what only AKS's own node scripts can do. Values that we apply are checked where we apply them. */
export function checkSupported(profile: ProvisionProfile): void {
  const { customKubeletConfig: kubelet = {}, customLinuxOSConfig: linux = {} } = profile;
  const inClass = (setting: string): string => `only AKS applies it; set ${setting} in the AKSNodeClass`;
  if (profile.osType !== LINUX) throw unsupported('osType', 'only Linux (2) is served');
  if (![UBUNTU, AZURE_LINUX].includes(profile.osSku))
    throw unsupported('osSku', 'only Ubuntu (1) and Azure Linux (7) are served');
  if (!['x64', 'Arm64'].includes(profile.architecture))
    throw unsupported('architecture', 'only x64 and Arm64 are served');
  if (profile.maxPods < 1) throw unsupported('maxPods', 'it must be above zero');
  if (profile.enableFIPS && !/fips/i.test(profile.distro))
    throw unsupported('enableFIPS', 'distro is no FIPS image');
  if (profile.gpuProfile?.installGPUDriver)
    throw unsupported('gpuProfile.installGPUDriver', inClass('gpu.mode: None'));
  if (profile.artifactStreamingProfile?.enabled)
    throw unsupported('artifactStreamingProfile.enabled', inClass('artifactStreaming.enabled: false'));
  if (profile.localDNSProfile?.mode === 'Required')
    throw unsupported('localDNSProfile.mode', inClass('localDNS.mode: Disabled'));

  const aksOnly = {
    'securityProfile.sshAccess': profile.securityProfile?.sshAccess,
    kubeletDiskType: profile.kubeletDiskType,
    gpuInstanceProfile: profile.gpuInstanceProfile,
    workloadRuntime: profile.workloadRuntime,
    messageOfTheDay: profile.messageOfTheDay,
    agentPoolWindowsProfile: profile.agentPoolWindowsProfile,
    'customKubeletConfig.cpuReserved': kubelet.cpuReserved,
    'customKubeletConfig.memoryReserved': kubelet.memoryReserved,
    'customLinuxOSConfig.ulimits': linux.ulimits?.noFile ?? linux.ulimits?.maxLockedMemory,
  };
  for (const [field, value] of Object.entries(aksOnly)) {
    if (value) throw unsupported(field, 'only AKS applies it; leave it out');
  }
}

export function oneOf(field: string, value: string | undefined, choices: string[]): string | undefined {
  if (value === undefined || choices.includes(value)) return value;
  throw unsupported(field, `it must be one of ${choices.join(', ')}`);
}

export function within(
  field: string,
  value: number | undefined,
  least: number,
  most = Infinity,
): number | undefined {
  if (value === undefined || (value >= least && value <= most)) return value;
  throw unsupported(
    field,
    `it must be ${most === Infinity ? `at least ${least}` : `from ${least} to ${most}`}`,
  );
}
