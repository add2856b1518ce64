import { X509Certificate } from 'node:crypto';
import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import * as z from 'zod';
import { messageOf } from '../kube/errors.ts';
import { Conditions, findCondition } from '../kube/objects.ts';
import { manifest, Pods, resource } from '../kube/resources.ts';
import type { Cluster } from './cluster.ts';
import { nodePool, pod } from './demand.ts';
import type { Tenant } from './hypershift/tenant.ts';
import type { Machines } from './machine.ts';
import { Pod } from './pods.ts';
import { scratchFolder } from './processes.ts';
import { RealKarpenter } from './real/karpenter.ts';
import { ensureRealPrograms } from './real/programs.ts';
import { ROLE_ARN_TEMPLATE, Sandbox, type SandboxOptions } from './sandbox.ts';
import { ensureTools } from './tools.ts';
import { waitFor } from './wait.ts';

export const Policies = resource('autoprovision.dev/v1alpha1', 'AutoprovisionPolicy');
const Autoprovisioners = resource('autoprovision.dev/v1alpha1', 'Autoprovisioner');
const Autoprovisioner = z.object({
  status: z.object({ phase: z.string(), gate: z.object({ source: z.string() }), conditions: Conditions }),
});

export interface TourOptions extends Pick<SandboxOptions, 'nodes' | 'state' | 'address'> {
  once: boolean;
  provider?: 'aws' | 'azure' | 'unbounded';
  /** Run upstream's Karpenter against moto. */
  real: boolean;
}

function introduction({ real, nodes }: TourOptions): string {
  const programs = ['the operator', 'etcd', 'kube-apiserver', 'kube-controller-manager'];
  const standIns = [
    'HyperShift and its ignition server',
    real ? 'AWS (played by moto)' : 'AWS',
    'the scheduler',
  ];
  (real ? programs : standIns).push('Karpenter');
  if (nodes === 'kubelet') programs.push('Ignition', 'containerd', 'the kubelets');
  else standIns.push('the machines');
  return `Real:      ${programs.join(', ')}.\nStand-ins: ${standIns.join(', ')}.\nNothing listens beyond loopback.\n`;
}

export function say(message: string): void {
  console.log(`${process.uptime().toFixed(1).padStart(6)} s  ${message}`);
}

/** Starts a sandbox and shows the main job in it. Unless `once`, it then lasts as long as the operator. */
export async function tour(options: TourOptions): Promise<void> {
  const { once, real, state, address = '127.0.0.1', provider = 'aws' } = options;
  if (provider !== 'aws') {
    if (real || state !== undefined || address !== '127.0.0.1' || options.nodes === 'kubelet')
      throw new Error(`--provider ${provider} can go only with --once`);
    return (await import('./provider-tour.ts')).providerTour({ provider, once });
  }
  if (real && state !== undefined)
    throw new Error('--real cannot go with --state: moto forgets its instances');
  if (real && address !== '127.0.0.1')
    throw new Error('--real cannot go with --address: Karpenter reaches only 127.0.0.1');
  const { kubectl } = await ensureTools();
  if (real) await ensureRealPrograms();
  console.log(introduction(options));
  say('Starting the management cluster');
  const sandbox = await Sandbox.start(options);
  if (sandbox.state?.records.read('toured', z.boolean())) return resume(sandbox, once, kubectl);
  const karpenterLog = real ? await useRealKarpenter(sandbox) : undefined;
  say('Starting two hosted clusters and the operator');
  const log = join(scratchFolder('operator'), 'operator.log');
  const [demo, other, operator] = await Promise.all([
    sandbox.addHostedCluster({ name: 'demo', labels: { tier: 'canary' } }),
    sandbox.addHostedCluster({ name: 'other' }),
    sandbox.startOperator({ onOutput: (text) => appendFileSync(log, text) }),
  ]);
  const crashed = operator.exited.then(() => Promise.reject(new Error('the operator exited')));

  try {
    await Promise.race([crashed, openGate(sandbox, demo, other)]);
    await Promise.race([crashed, joinNode(sandbox, demo, real ? 'Karpenter' : 'Stand-in Karpenter')]);
    sandbox.state?.records.write('toured', true);
    if (once) return;
    console.log(nextSteps(sandbox.management, demo.guest, other.guest));
    if (karpenterLog) console.log(`Karpenter logs to ${karpenterLog}`);
    console.log(closingWords(kubectl, log));
    await crashed;
  } catch (error) {
    throw new Error(`${messageOf(error)}\n${sandbox.diagnosis()}`, { cause: error });
  }
}

/** Resolves to the path of its log. */
async function useRealKarpenter(sandbox: Sandbox): Promise<string> {
  say('Starting moto');
  const log = join(scratchFolder('karpenter'), 'karpenter.log');
  await RealKarpenter.plugInto(sandbox, (text) => appendFileSync(log, text));
  return log;
}

/** The clusters are the user's by now, so nothing is applied to them again. */
async function resume(sandbox: Sandbox, once: boolean, kubectl: string): Promise<void> {
  const { management, resumed, cloud } = sandbox;
  say('Found the state of an earlier run. Starting the operator');
  const log = join(scratchFolder('operator'), 'operator.log');
  const operator = await sandbox.startOperator({ onOutput: (text) => appendFileSync(log, text) });
  for (const { id, privateDnsName } of cloud.instances.values()) {
    const machine = (sandbox.nodes ?? sandbox.machines).get(id);
    if (!machine) continue;
    // A machine that is stuck is part of the state too, and must not keep the user from it.
    const joined = waitFor(id, () => machine.stage === 'joined');
    await (once ? joined : joined.catch(() => undefined));
    say(`Node ${privateDnsName} ${machine.stage === 'joined' ? 'is back' : `waits at ${machine.stage}`}`);
  }
  if (once) return;

  console.log('\nKubeconfigs:');
  for (const { name, server, kubeconfig } of [
    management,
    ...[...resumed.values()].map(({ guest }) => guest),
  ]) {
    console.log(`  ${name.padEnd(12)}${server}  ${kubeconfig}`);
  }
  console.log(`\n${closingWords(kubectl, log)}`);
  await operator.exited;
  throw new Error(`the operator exited\n${sandbox.diagnosis()}`);
}

export function closingWords(kubectl: string, log: string): string {
  return `There is a kubectl at ${kubectl}\nThe operator logs to ${log}\n\nCtrl-C stops everything.`;
}

async function openGate({ management }: Sandbox, demo: Tenant, other: Tenant): Promise<void> {
  say('Applying policy "canary", which turns the Autoprovision gate on for clusters labelled tier=canary');
  const spec = {
    selector: { matchLabels: { tier: 'canary' } },
    featureGates: { Autoprovision: true },
    aws: { roleARN: ROLE_ARN_TEMPLATE },
  };
  await management.apply([manifest(Policies, { name: 'canary' }, { spec })]);

  await reachPhase(management, other, 'Disabled');
  await reachPhase(management, demo, 'Active');
}

export async function reachPhase(
  management: Cluster,
  { key, ref }: Pick<Tenant, 'key' | 'ref'>,
  phase: string,
): Promise<void> {
  const { gate } = await waitFor(`${key} to be ${phase}`, async () => {
    const status = (await management.client.get(Autoprovisioners, ref, Autoprovisioner))?.status;
    if (status?.phase === phase) return status;
    throw new Error(findCondition(status?.conditions ?? [], 'Ready')?.message ?? 'it has no status');
  });
  say(`${key} is ${phase} (gate source: ${gate.source})`);
}

async function joinNode(
  { cloud, machines, nodes }: Sandbox,
  { key, guest, infraID }: Tenant,
  launcher: string,
): Promise<void> {
  const web = pod('web');
  await guest.apply([nodePool(), web]);
  say(`Created a Karpenter NodePool in ${key}, and pod "web", which is pending: there is no node`);

  const instance = await waitFor('an instance', () => cloud.instancesOf(infraID)[0]);
  say(`${launcher} launched ${instance.id} with the operator's userdata and ${instance.imageId}`);

  await followCertificates(nodes ?? machines, instance.id, guest);

  const nodeName = await waitFor('the pod to get its node', async () => {
    const current = await guest.client.get(Pods, web.metadata, Pod);
    // A real kubelet has no image to run.
    return (nodes !== undefined || current?.status.phase === 'Running') && current?.spec.nodeName;
  });
  say(`Node ${nodeName} has joined, and pod "web" is on it`);
}

export async function followCertificates(
  machines: NonNullable<Sandbox['nodes']> | Machines,
  id: string,
  guest: Cluster,
): Promise<void> {
  const machine = await waitFor('the machine to boot', () => machines.get(id));
  const client = await waitFor('its client certificate', () => machine.clientCertificate);
  say(`The operator approved its client CSR: ${describeCertificate(client.cert, guest)}`);
  const serving = await waitFor('its serving certificate', () => machine.servingCertificate);
  say(`The operator approved its serving CSR: ${describeCertificate(serving.cert, guest)}`);
}

function describeCertificate(pem: string, guest: Cluster): string {
  const certificate = new X509Certificate(pem);
  if (!certificate.verify(new X509Certificate(guest.authority.cert).publicKey)) {
    throw new Error("the certificate is not signed by the guest's authority");
  }
  const names = certificate.subjectAltName ?? certificate.subject.replaceAll('\n', ', ');
  return `${names}, signed by ${certificate.issuer}`;
}

export function kubectlFor({ kubeconfig }: Cluster): string {
  return `kubectl --kubeconfig '${kubeconfig.replaceAll("'", `'\\''`)}'`;
}

function nextSteps(management: Cluster, demo: Cluster, other: Cluster): string {
  return `
Look around, from another terminal:
  ${kubectlFor(management)} get autoprovisionpolicies,autoprovisioners -A
  ${kubectlFor(demo)} get nodes,nodeclaims,ec2nodeclasses,csr,pods

Ask for another node:
  ${kubectlFor(demo)} run more --image=app --overrides='{"spec":{"containers":[{"name":"app","image":"app","resources":{"requests":{"cpu":"3"}}}]}}'

Turn the gate on for the other cluster, and see its node class appear:
  ${kubectlFor(management)} -n clusters label hostedcluster other tier=canary
  ${kubectlFor(other)} get ec2nodeclasses
`;
}
