// Worker data in the two shapes that Cluster API's kubeadm provider gives.
import { stringify } from 'yaml';

export const CLOUD_INIT_JOIN = '/run/kubeadm/kubeadm-join-config.yaml';
export const IGNITION_JOIN = '/etc/kubeadm.yml';

export interface WorkerFile {
  path: string;
  content: string;
}

/** Whatever else is asked for, it has Cluster API's own taint. */
export function joinText(join: { nodeRegistration?: { taints?: unknown[] } }, version = 'v1beta4'): string {
  const { nodeRegistration } = join;
  const uninitialized = { key: 'node.cluster.x-k8s.io/uninitialized', effect: 'NoSchedule' };
  const configuration = {
    apiVersion: `kubeadm.k8s.io/${version}`,
    kind: 'JoinConfiguration',
    ...join,
    nodeRegistration: { ...nodeRegistration, taints: [...(nodeRegistration?.taints ?? []), uninitialized] },
  };
  return `---\n${stringify(configuration, { singleQuote: true })}`;
}

export function cloudConfigData(join: string, files: WorkerFile[], commands: string[] = []): string {
  const entries = [...files, { path: CLOUD_INIT_JOIN, content: join }].map(
    ({ path, content }) =>
      `-   path: ${path}\n    permissions: '0640'\n    content: |\n${content.replace(/^/gm, '      ')}\n`,
  );
  const runcmd = [...commands, 'kubeadm join'].map((command) => `  - ${JSON.stringify(command)}\n`);
  return `## template: jinja\n#cloud-config\n\nwrite_files:\n${entries.join('')}runcmd:\n${runcmd.join('')}`;
}

export function ignitionData(join: string, files: WorkerFile[]): string {
  const entries = [...files, { path: IGNITION_JOIN, content: join }].map(({ path, content }) => ({
    filesystem: 'root',
    path,
    mode: 0o600,
    contents: { source: `data:,${encodeURIComponent(content)}`, verification: {} },
  }));
  const contents = '[Service]\nExecStart=/etc/kubeadm.sh\n[Install]\nWantedBy=multi-user.target\n';
  return JSON.stringify({
    ignition: { config: {}, security: { tls: {} }, timeouts: {}, version: '2.3.0' },
    networkd: {},
    passwd: {},
    storage: { files: entries },
    systemd: { units: [{ name: 'kubeadm.service', enabled: true, contents }] },
  });
}
