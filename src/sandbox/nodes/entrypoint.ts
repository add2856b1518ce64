import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { messageOf } from '../../util/errors.ts';
import { jsonText } from '../../util/schemas.ts';
import { waitFor } from '../servers/wait.ts';
import { replaceFile } from '../state/records.ts';
import { ADDRESS_FILES, addressChange } from './address.ts';
import { igniteOnce } from './ignite.ts';
import { Boot, execute, imageEnvironment, requireOwnNamespaces, type Step } from './inside.ts';
import { enterRoot, MOUNTED_IMAGE } from './root.ts';
import { startContainerd, startKubelet } from './services.ts';
import { GATEWAY, SUBNET } from './subnet.ts';

/** A container node's first process. When it ends, the kernel ends all the others. */
export async function runNode(): Promise<void> {
  requireOwnNamespaces({ asInit: true });
  try {
    await start(jsonText(Boot).parse(await text(process.stdin)));
  } catch (error) {
    // The command's own handler loads more of the bundle, which the node's root does not have.
    console.error(`error: ${messageOf(error)}`);
    process.exit(1);
  }
}

async function start(boot: Boot): Promise<void> {
  begin('network');
  Object.assign(process.env, imageEnvironment(MOUNTED_IMAGE.debian));
  enterRoot(boot);

  for (const write of addressChange('/', boot.address)) write();
  for (const [path, content] of Object.entries(firstFiles(boot))) {
    if (!existsSync(path)) replaceFile(path, content);
  }
  startContainerd();
  await joinNetwork(boot);

  begin('ignition');
  await igniteOnce(boot.userData);
  begin('kubelet');
  await startKubelet();
}

function begin(step: Step): void {
  console.log(step);
}

/** Written once, and kept across restarts. */
function firstFiles({ nodeName, address, providerID, labels }: Boot): Record<string, string> {
  const nodeLabels = Object.entries(labels).map(([key, value]) => `${key}=${value}`);
  return {
    '/etc/machine-id': `${randomBytes(16).toString('hex')}\n`,
    '/etc/os-release': 'PRETTY_NAME="Autoprovision container node"\n',
    '/etc/passwd': 'root:x:0:0::/root:/bin/sh\n',
    '/etc/group': 'root:x:0:\n',
    '/etc/nsswitch.conf': 'hosts: files\n',
    '/etc/resolv.conf': '',
    [ADDRESS_FILES.hosts]: `127.0.0.1 localhost\n${GATEWAY.address} ${GATEWAY.name}\n${address} ${nodeName}\n`,
    [ADDRESS_FILES.kubeletFlags]: [
      `--node-ip=${address}`,
      `--hostname-override=${nodeName}`,
      `--provider-id=${providerID}`,
      `--node-labels=${nodeLabels.join(',')}`,
    ].join('\n'),
  };
}

/** No default route: a node reaches the gateway and other nodes, and nothing else. */
async function joinNetwork({ address, nodeName }: Boot): Promise<void> {
  execute('hostname', nodeName);
  execute('ip', 'link', 'set', 'lo', 'up');
  await waitFor('eth0', () => {
    execute('ip', 'link', 'set', 'eth0', 'up');
    return true;
  });
  execute('ip', 'address', 'add', `${address}/${SUBNET.prefix}`, 'dev', 'eth0');
}
