import { spawn } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, watch } from 'node:fs';
import { join } from 'node:path';
import { parseInlineKubeconfig } from '../../kube/kubeconfig/inline.ts';
import { waitFor } from '../servers/wait.ts';
import { BOOTSTRAP_KUBECONFIG, KUBELET_CONFIG } from '../stand-ins/ignition.ts';
import { replaceFile } from '../state/records.ts';
import { ADDRESS_FILES, KUBELET_PKI, removeSupersededCertificates } from './address.ts';
import { MOUNTED_IMAGE } from './root.ts';

const RESTART_MS = 1000;
const CONTAINERD_SOCKET = '/run/containerd/containerd.sock';
const CLIENT_CA = '/etc/kubernetes/kubelet-ca.crt';
const KUBELET_DROP_INS = '/etc/kubernetes/kubelet.conf.d';

const CONTAINERD_CONFIG = `version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "images.invalid/pause"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
`;

// A node is not Ready without a pod network.
const POD_NETWORK = { cniVersion: '0.3.1', name: 'none', plugins: [{ type: 'loopback' }] };

/** Laid over the payload's settings. None of them can be set by a node class. */
const KUBELET_SETTINGS = {
  apiVersion: 'kubelet.config.k8s.io/v1beta1',
  kind: 'KubeletConfiguration',
  containerRuntimeEndpoint: `unix://${CONTAINERD_SOCKET}`,
  authentication: { x509: { clientCAFile: CLIENT_CA } },
  rotateCertificates: true,
  serverTLSBootstrap: true,
  // The rest is what a kubelet needs when the cgroups, the disk and the firewall are not its own.
  featureGates: { KubeletInUserNamespace: true },
  cgroupsPerQOS: false,
  enforceNodeAllocatable: [],
  failSwapOn: false,
  localStorageCapacityIsolation: false,
  makeIPTablesUtilChains: false,
};

export function startContainerd(): void {
  replaceFile('/etc/containerd/config.toml', CONTAINERD_CONFIG);
  replaceFile('/etc/cni/net.d/10-none.conflist', JSON.stringify(POD_NETWORK));
  keepRunning('containerd', ['--log-level=warn']);
}

export async function startKubelet(): Promise<void> {
  replaceFile(CLIENT_CA, parseInlineKubeconfig(readFileSync(BOOTSTRAP_KUBECONFIG, 'utf8')).ca);
  replaceFile(join(KUBELET_DROP_INS, '10-container-node.conf'), JSON.stringify(KUBELET_SETTINGS));
  mkdirSync(KUBELET_PKI, { recursive: true });
  removeSupersededCertificates(KUBELET_PKI);
  watch(KUBELET_PKI, () => removeSupersededCertificates(KUBELET_PKI));
  await waitFor('containerd', () => existsSync(CONTAINERD_SOCKET));
  keepRunning(join(MOUNTED_IMAGE.kubernetes, 'bin/kubelet'), [
    `--config=${KUBELET_CONFIG}`,
    `--config-dir=${KUBELET_DROP_INS}`,
    `--bootstrap-kubeconfig=${BOOTSTRAP_KUBECONFIG}`,
    '--kubeconfig=/var/lib/kubelet/kubeconfig',
    `--cert-dir=${KUBELET_PKI}`,
    ...readFileSync(ADDRESS_FILES.kubeletFlags, 'utf8').split('\n'),
  ]);
}

/** Starts it again whenever it ends, as systemd would. All of its output goes to standard error. */
function keepRunning(command: string, args: string[]): void {
  spawn(command, args, { stdio: ['ignore', process.stderr, process.stderr] }).once('exit', (code, signal) => {
    console.error(`${command} ended with ${String(signal ?? code)}`);
    setTimeout(() => keepRunning(command, args), RESTART_MS);
  });
}
