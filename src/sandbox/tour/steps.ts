// What every tour of the sandbox does and says, whatever its provider.
import { X509Certificate } from 'node:crypto';
import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { Autoprovisioner, Autoprovisioners, type Phase } from '../../api/autoprovisioner.ts';
import { findCondition } from '../../kube/objects/metadata.ts';
import { Pods } from '../../kube/objects/resources.ts';
import { messageOf } from '../../util/errors.ts';
import { packagePath } from '../../util/package-files.ts';
import type { Sandbox } from '../sandbox.ts';
import type { Cluster } from '../servers/cluster.ts';
import type { Operator } from '../servers/operator.ts';
import { scratchFolder } from '../servers/processes.ts';
import { ensureTools } from '../servers/tools.ts';
import { waitFor } from '../servers/wait.ts';
import { pod } from '../stand-ins/demand.ts';
import type { Tenant } from '../stand-ins/hypershift/tenant.ts';
import { Pod } from '../stand-ins/pods.ts';

type Hosted = Pick<Tenant, 'key' | 'ref' | 'guest'>;

interface LoggingOperator {
  operator: Operator;
  log: string;
}

export function say(message: string): void {
  console.log(`${process.uptime().toFixed(1).padStart(6)} s  ${message}`);
}

export function logFile(program: string): { path: string; append: (text: string) => void } {
  const path = join(scratchFolder(program), `${program}.log`);
  return { path, append: (text) => appendFileSync(path, text) };
}

export async function startOperator(
  sandbox: Sandbox,
  env?: Record<string, string>,
): Promise<LoggingOperator> {
  const { path, append } = logFile('operator');
  return { operator: await sandbox.startOperator({ env, onOutput: append }), log: path };
}

/** Runs `story`, which resolves to what the user can try next. Unless `once`, it then lasts as long as the operator. */
export async function tell(
  sandbox: Sandbox,
  { operator, log }: LoggingOperator,
  once: boolean,
  story: () => Promise<string>,
): Promise<void> {
  const crashed = operator.exited.then(() => Promise.reject(new Error('the operator exited')));
  try {
    const nextSteps = await Promise.race([crashed, story()]);
    if (once) return;
    console.log(`${nextSteps}\n${await closingWords(sandbox.management, log)}`);
    await crashed;
  } catch (error) {
    throw new Error(`${messageOf(error)}\n${sandbox.diagnosis()}`, { cause: error });
  }
}

export async function reachPhase(management: Cluster, { key, ref }: Hosted, phase: Phase): Promise<void> {
  const gate = await waitFor(`${key} to be ${phase}`, async () => {
    const status = (await management.client.get(Autoprovisioners, ref, Autoprovisioner))?.status;
    if (status?.phase === phase) return status.gate;
    throw new Error(findCondition(status?.conditions ?? [], 'Ready')?.message ?? 'it has no status');
  });
  say(`${key} is ${phase} (gate source: ${gate.source})`);
}

/** Asks for a node with a pending pod. `followLaunch` tells what the provider does about it. */
export async function joinNode({ key, guest }: Hosted, followLaunch: () => Promise<void>): Promise<void> {
  const web = pod('web');
  await guest.apply([web]);
  say(`Created pod "web" in ${key}, which is pending: there is no node`);
  await followLaunch();
  const nodeName = await waitFor(
    'the pod to get its node',
    async () => (await guest.client.get(Pods, web.metadata, Pod))?.spec.nodeName,
  );
  say(`Node ${nodeName} has joined, and pod "web" is on it`);
}

export async function followCertificates(sandbox: Sandbox, id: string, guest: Cluster): Promise<void> {
  const machine = await waitFor('the machine to boot', () => (sandbox.nodes ?? sandbox.machines).get(id));
  const client = await waitFor('its client certificate', () => machine.clientCertificate);
  say(`The operator approved its client CSR: ${describeCertificate(client.cert, guest)}`);
  const serving = await waitFor('its serving certificate', () => machine.servingCertificate);
  say(`The operator approved its serving CSR: ${describeCertificate(serving.cert, guest)}`);
}

export function kubectlFor({ kubeconfig }: Cluster): string {
  return `kubectl --kubeconfig ${quoted(kubeconfig)}`;
}

function describeCertificate(pem: string, guest: Cluster): string {
  const certificate = new X509Certificate(pem);
  if (!certificate.verify(new X509Certificate(guest.authority.cert).publicKey)) {
    throw new Error("the certificate is not signed by the guest's authority");
  }
  const names = certificate.subjectAltName ?? certificate.subject.replaceAll('\n', ', ');
  return `${names}, signed by ${certificate.issuer}`;
}

async function closingWords({ kubeconfig }: Cluster, log: string): Promise<string> {
  const { kubectl } = await ensureTools();
  return `Run the operator's own commands, such as status, gates and plan:
  node ${quoted(packagePath('dist/autoprovision.js'))} status --kubeconfig ${quoted(kubeconfig)}

There is a kubectl at ${kubectl}
The operator logs to ${log}

Ctrl-C stops everything.`;
}

/** As one word of a shell. */
function quoted(text: string): string {
  return `'${text.replaceAll("'", `'\\''`)}'`;
}
