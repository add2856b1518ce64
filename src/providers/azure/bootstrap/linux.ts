// The operating system settings of a request, as files and units. Only numbers and listed words reach the script.
import type { Additions } from '../../../contracts/userdata.ts';
import { NUMERIC_SYSCTLS, type LinuxConfig, type NumericSysctl, type ProvisionProfile } from './profile.ts';
import { unsupported, oneOf, within } from './supported.ts';

const SYSCTL_FILE = '/etc/sysctl.d/99-zz-autoprovision.conf';
const SCRIPT = '/etc/autoprovision/os.sh';
const UNIT = 'autoprovision-os.service';
const SWAP_FILE = '/var/lib/autoprovision.swap';
const HUGE_PAGES = '/sys/kernel/mm/transparent_hugepage';

export function linuxAdditions({
  customLinuxOSConfig: asked = {},
  customKubeletConfig,
}: ProvisionProfile): Additions {
  if (asked.swapFileSizeMB && customKubeletConfig?.failSwapOn !== false) {
    throw unsupported(
      'customLinuxOSConfig.swapFileSizeMB',
      'swap needs customKubeletConfig.failSwapOn: false',
    );
  }
  const sysctls = sysctlLines(asked.sysctls ?? {});
  const commands = [
    // The conntrack sysctls exist only once this module is loaded.
    ...(sysctls.some((line) => line.includes('nf_conntrack')) ? ['modprobe nf_conntrack'] : []),
    ...(sysctls.length > 0 ? [`sysctl -p ${SYSCTL_FILE}`] : []),
    ...hugePageCommands(asked),
    ...swapCommands(within('customLinuxOSConfig.swapFileSizeMB', asked.swapFileSizeMB, 0)),
  ];
  if (commands.length === 0) return {};
  return {
    files: [
      ...(sysctls.length > 0 ? [{ path: SYSCTL_FILE, content: lines(sysctls), mode: 0o644 }] : []),
      { path: SCRIPT, content: lines(['set -eu', ...commands]), mode: 0o644 },
    ],
    units: [
      {
        name: UNIT,
        contents: lines(['[Service]', 'Type=oneshot', 'RemainAfterExit=yes', `ExecStart=/bin/sh ${SCRIPT}`]),
      },
      // The kubelet requires our unit at each boot, so a node whose settings fail does not join.
      {
        name: 'kubelet.service',
        dropins: [
          {
            name: '90-autoprovision-os.conf',
            contents: lines(['[Unit]', `Requires=${UNIT}`, `After=${UNIT}`]),
          },
        ],
      },
    ],
  };
}

function lines(texts: string[]): string {
  return `${texts.join('\n')}\n`;
}

function sysctlLines(asked: NonNullable<LinuxConfig['sysctls']>): string[] {
  const { netIpv4TcpTwReuse: reuse, netIpv4IpLocalPortRange: ports } = asked;
  if (ports !== undefined && !/^\d{1,5} \d{1,5}$/.test(ports)) {
    throw unsupported('customLinuxOSConfig.sysctls.netIpv4IpLocalPortRange', 'it must be two port numbers');
  }
  const values = [
    ...Object.entries(NUMERIC_SYSCTLS).map(([field, name]) => [
      name,
      within(`customLinuxOSConfig.sysctls.${field}`, asked[field as NumericSysctl], 0),
    ]),
    ['net.ipv4.tcp_tw_reuse', reuse === undefined ? undefined : Number(reuse)],
    ['net.ipv4.ip_local_port_range', ports],
  ];
  return values.filter(([, value]) => value !== undefined).map((pair) => pair.join(' = '));
}

function hugePageCommands(asked: LinuxConfig): string[] {
  const usual = ['always', 'madvise', 'never'];
  const settings = {
    enabled: oneOf('customLinuxOSConfig.transparentHugePageEnabled', asked.transparentHugePageEnabled, usual),
    defrag: oneOf('customLinuxOSConfig.transparentHugePageDefrag', asked.transparentHugePageDefrag, [
      ...usual,
      'defer',
      'defer+madvise',
    ]),
  };
  return Object.entries(settings).flatMap(([file, word]) =>
    word ? `echo ${word} > ${HUGE_PAGES}/${file}` : [],
  );
}

function swapCommands(sizeMB: number | undefined): string[] {
  if (!sizeMB) return [];
  return [
    `if ! grep -qF ${SWAP_FILE} /proc/swaps; then`,
    `  fallocate -l ${sizeMB}M ${SWAP_FILE}`,
    `  chmod 600 ${SWAP_FILE}`,
    `  mkswap ${SWAP_FILE}`,
    `  swapon ${SWAP_FILE}`,
    'fi',
  ];
}
