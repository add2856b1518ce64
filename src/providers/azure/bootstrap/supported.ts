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
  const leaveOut = 'only AKS applies it; leave it out';
  const inClass = (setting: string): string => `only AKS applies it; set ${setting} in the AKSNodeClass`;
  const limits: [field: string, isAskedFor: unknown, cause: string][] = [
    ['osType', profile.osType !== LINUX, 'only Linux (2) is served'],
    [
      'osSku',
      ![UBUNTU, AZURE_LINUX].includes(profile.osSku),
      'only Ubuntu (1) and Azure Linux (7) are served',
    ],
    ['architecture', !['x64', 'Arm64'].includes(profile.architecture), 'only x64 and Arm64 are served'],
    ['maxPods', profile.maxPods < 1, 'it must be above zero'],
    ['enableFIPS', profile.enableFIPS && !/fips/i.test(profile.distro), 'distro is no FIPS image'],
    ['gpuProfile.installGPUDriver', profile.gpuProfile?.installGPUDriver, inClass('gpu.mode: None')],
    [
      'artifactStreamingProfile.enabled',
      profile.artifactStreamingProfile?.enabled,
      inClass('artifactStreaming.enabled: false'),
    ],
    [
      'localDNSProfile.mode',
      profile.localDNSProfile?.mode === 'Required',
      inClass('localDNS.mode: Disabled'),
    ],
    ['securityProfile.sshAccess', profile.securityProfile?.sshAccess, leaveOut],
    ['kubeletDiskType', profile.kubeletDiskType, leaveOut],
    ['gpuInstanceProfile', profile.gpuInstanceProfile, leaveOut],
    ['workloadRuntime', profile.workloadRuntime, leaveOut],
    ['messageOfTheDay', profile.messageOfTheDay, leaveOut],
    ['agentPoolWindowsProfile', profile.agentPoolWindowsProfile, leaveOut],
    ['customKubeletConfig.cpuReserved', kubelet.cpuReserved, leaveOut],
    ['customKubeletConfig.memoryReserved', kubelet.memoryReserved, leaveOut],
    ['customLinuxOSConfig.ulimits', linux.ulimits?.noFile ?? linux.ulimits?.maxLockedMemory, leaveOut],
  ];
  const unmet = limits.find(([, isAskedFor]) => isAskedFor);
  if (unmet) throw unsupported(unmet[0], unmet[2]);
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
