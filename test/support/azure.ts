import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { readUserData } from '../../src/bootstrap/userdata.ts';
import { SIDECAR_ENV } from '../../src/karpenter/deployment.ts';
import { bootstrappingPath, type ServerOptions } from '../../src/providers/azure/bootstrap/server.ts';
import type { Served } from '../../src/providers/azure/bootstrap/source.ts';
import { Command } from '../../src/sandbox/servers/operator.ts';
import { freePort, scratchFolder } from '../../src/sandbox/servers/processes.ts';
import { firstBoot } from '../../src/sandbox/stand-ins/cluster-api/first-boot.ts';
import { cloudConfig } from './kubeadm-data.ts';

export const ARM_TOKEN = 'a-live-arm-token';

/** Has a server's file say this, over what an operator usually writes. */
export function serve({ data }: ServerOptions, served: Partial<Served> = {}): void {
  const usual = { userData: cloudConfig(), version: '1.34.3', tokenExpiresAt: Date.now() + 6 * 3600_000 };
  writeFileSync(data, JSON.stringify('refusal' in served ? served : { ...usual, ...served }));
}

export function serverOptions(): ServerOptions {
  const data = join(scratchFolder('bootstrap'), 'bootstrap.json');
  return { data, subscription: 'sub', resourceGroup: 'demo-Nodes', clusterName: 'demo' };
}

/** The built binary, as the sidecar runs it. */
export async function startSidecar(
  options: ServerOptions,
): Promise<{ sidecar: Command; address: string; url: string }> {
  const address = `127.0.0.1:${await freePort()}`;
  const sidecar = new Command(
    [
      'bootstrap-server',
      `--listen=${address}`,
      `--data=${options.data}`,
      `--subscription=${options.subscription}`,
      `--resource-group=${options.resourceGroup}`,
      `--cluster-name=${options.clusterName}`,
    ],
    { env: SIDECAR_ENV },
  );
  await sidecar.waitUntil(() => sidecar.logs().includes('serving'));
  return { sidecar, address, url: `http://${address}${bootstrappingPath(options)}` };
}

/** The files that a VM has after booting with this base64 custom data. */
export function filesAfterBoot(customData: string): Promise<Map<string, string>> {
  const userData = Buffer.from(customData, 'base64').toString();
  if (readUserData(userData).format !== 'cloud-init') throw new Error('an AKS image reads only cloud-init');
  const vm = { nodeName: 'aks-default-abcde', providerID: '', userData, cpus: 4, addresses: [], labels: {} };
  return firstBoot(vm, AbortSignal.timeout(10_000));
}
