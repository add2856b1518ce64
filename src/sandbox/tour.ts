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
import { Pod } from './pods.ts';
import { scratchFolder } from './processes.ts';
import { RealKarpenter } from './real/karpenter.ts';
import { ensureRealPrograms } from './real/programs.ts';
import { ROLE_ARN_TEMPLATE, Sandbox } from './sandbox.ts';
import { ensureTools } from './tools.ts';
import { waitFor } from './wait.ts';

const Policies = resource('autoprovision.dev/v1alpha1', 'AutoprovisionPolicy');
const Autoprovisioners = resource('autoprovision.dev/v1alpha1', 'Autoprovisioner');
const Autoprovisioner = z.object({
  status: z.object({ phase: z.string(), gate: z.object({ source: z.string() }), conditions: Conditions }),
});

const INTRODUCTION = `Real:      the operator, etcd, kube-apiserver and kube-controller-manager, all on 127.0.0.1.
Stand-ins: HyperShift and its ignition server, AWS, Karpenter, the scheduler and the machines.
`;
const REAL_INTRODUCTION = `Real:      the operator, Karpenter, etcd, kube-apiserver and kube-controller-manager, all on 127.0.0.1.
Stand-ins: HyperShift and its ignition server, AWS (played by moto), the scheduler and the machines.
`;

export interface TourOptions {
  once: boolean;
  /** Run upstream's Karpenter against moto. */
  real: boolean;
}

function say(message: string): void {
  console.log(`${process.uptime().toFixed(1).padStart(6)} s  ${message}`);
}

/** Starts a sandbox and shows the main job in it. Unless `once`, it then lasts as long as the operator. */
export async function tour({ once, real }: TourOptions): Promise<void> {
  const { kubectl } = await ensureTools();
  if (real) await ensureRealPrograms();
  console.log(real ? REAL_INTRODUCTION : INTRODUCTION);
  say('Starting the management cluster');
  const sandbox = await Sandbox.start();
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
    if (once) return;
    console.log(nextSteps(sandbox.management, demo.guest, other.guest));
    if (karpenterLog) console.log(`Karpenter logs to ${karpenterLog}`);
    console.log(`There is a kubectl at ${kubectl}\nThe operator logs to ${log}\n\nCtrl-C stops everything.`);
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

async function openGate({ management }: Sandbox, demo: Tenant, other: Tenant): Promise<void> {
  say('Applying policy "canary", which turns the Autoprovision gate on for clusters labelled tier=canary');
  const spec = {
    selector: { matchLabels: { tier: 'canary' } },
    featureGates: { Autoprovision: true },
    aws: { roleARN: ROLE_ARN_TEMPLATE },
  };
  await management.apply([manifest(Policies, { name: 'canary' }, { spec })]);

  const reach = async ({ key, ref }: Tenant, phase: string): Promise<void> => {
    const { gate } = await waitFor(`${key} to be ${phase}`, async () => {
      const status = (await management.client.get(Autoprovisioners, ref, Autoprovisioner))?.status;
      if (status?.phase === phase) return status;
      throw new Error(findCondition(status?.conditions ?? [], 'Ready')?.message ?? 'it has no status');
    });
    say(`${key} is ${phase} (gate source: ${gate.source})`);
  };
  await reach(other, 'Disabled');
  await reach(demo, 'Active');
}

async function joinNode(
  { cloud, machines }: Sandbox,
  { key, guest, infraID }: Tenant,
  launcher: string,
): Promise<void> {
  const web = pod('web');
  await guest.apply([nodePool(), web]);
  say(`Created a Karpenter NodePool in ${key}, and pod "web", which is pending: there is no node`);

  const instance = await waitFor('an instance', () => cloud.instancesOf(infraID)[0]);
  say(`${launcher} launched ${instance.id} with the operator's userdata and ${instance.imageId}`);

  const machine = await waitFor('the machine to boot', () => machines.get(instance.id));
  const client = await waitFor('its client certificate', () => machine.clientCertificate);
  say(`The operator approved its client CSR: ${describeCertificate(client.cert, guest)}`);
  const serving = await waitFor('its serving certificate', () => machine.servingCertificate);
  say(`The operator approved its serving CSR: ${describeCertificate(serving.cert, guest)}`);

  const nodeName = await waitFor('the pod to get its node', async () => {
    const current = await guest.client.get(Pods, web.metadata, Pod);
    return current?.status.phase === 'Running' && current.spec.nodeName;
  });
  say(`Node ${nodeName} has joined, and pod "web" is on it`);
}

function describeCertificate(pem: string, guest: Cluster): string {
  const certificate = new X509Certificate(pem);
  if (!certificate.verify(new X509Certificate(guest.authority.cert).publicKey)) {
    throw new Error("the certificate is not signed by the guest's authority");
  }
  const names = certificate.subjectAltName ?? certificate.subject.replaceAll('\n', ', ');
  return `${names}, signed by ${certificate.issuer}`;
}

function nextSteps(management: Cluster, demo: Cluster, other: Cluster): string {
  const kubectl = ({ kubeconfig }: Cluster): string =>
    `kubectl --kubeconfig '${kubeconfig.replaceAll("'", `'\\''`)}'`;
  return `
Look around, from another terminal:
  ${kubectl(management)} get autoprovisionpolicies,autoprovisioners -A
  ${kubectl(demo)} get nodes,nodeclaims,ec2nodeclasses,csr,pods

Ask for another node:
  ${kubectl(demo)} run more --image=app --overrides='{"spec":{"containers":[{"name":"app","image":"app","resources":{"requests":{"cpu":"3"}}}]}}'

Turn the gate on for the other cluster, and see its node class appear:
  ${kubectl(management)} -n clusters label hostedcluster other tier=canary
  ${kubectl(other)} get ec2nodeclasses
`;
}
