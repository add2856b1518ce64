// `autoprovision sandbox`: the main job on HyperShift and AWS, told as it happens.
import * as z from 'zod';
import { Policies } from '../../api/policy.ts';
import { manifest } from '../../kube/objects/resources.ts';
import { RealKarpenter } from '../real/karpenter.ts';
import { ensureRealPrograms } from '../real/programs.ts';
import { ROLE_ARN_TEMPLATE, Sandbox, type SandboxOptions } from '../sandbox.ts';
import type { Cluster } from '../servers/cluster.ts';
import { ensureTools } from '../servers/tools.ts';
import { waitFor } from '../servers/wait.ts';
import type { Tenant } from '../stand-ins/hypershift/tenant.ts';
import {
  followCertificates,
  joinNode,
  kubectlFor,
  logFile,
  reachPhase,
  say,
  startOperator,
  tell,
} from './steps.ts';

export interface TourOptions extends Pick<SandboxOptions, 'nodes' | 'state' | 'address'> {
  once: boolean;
  provider?: 'aws' | 'azure' | 'unbounded';
  /** Run upstream's Karpenter against moto. */
  real: boolean;
}

/** Starts a sandbox and shows the main job in it. Unless `once`, it then lasts as long as the operator. */
export async function tour(options: TourOptions): Promise<void> {
  const { once, real, provider = 'aws' } = options;
  checkCombination(options);
  await ensureTools();
  if (provider !== 'aws') return (await import('./providers.ts')).providerTour({ provider, once });
  if (real) await ensureRealPrograms();
  console.log(introduction(options));
  say('Starting the management cluster');
  const sandbox = await Sandbox.start(options);
  const isResumed = sandbox.state?.records.read('toured', z.boolean());
  return isResumed ? resume(sandbox, once) : firstRun(sandbox, options);
}

function checkCombination({
  real,
  state,
  nodes,
  address = '127.0.0.1',
  provider = 'aws',
}: TourOptions): void {
  const keepsState = state !== undefined;
  const hasMoved = address !== '127.0.0.1';
  if (provider !== 'aws' && (real || keepsState || hasMoved || nodes === 'kubelet')) {
    throw new Error(`--provider ${provider} can go only with --once`);
  }
  if (real && keepsState) throw new Error('--real cannot go with --state: moto forgets its instances');
  if (real && hasMoved) throw new Error('--real cannot go with --address: Karpenter reaches only 127.0.0.1');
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

async function firstRun(sandbox: Sandbox, { once, real }: TourOptions): Promise<void> {
  const karpenterLog = real ? await useRealKarpenter(sandbox) : undefined;
  say('Starting two hosted clusters and the operator');
  const [demo, other, operator] = await Promise.all([
    sandbox.addHostedCluster({ name: 'demo', labels: { tier: 'canary' } }),
    sandbox.addHostedCluster({ name: 'other' }),
    startOperator(sandbox),
  ]);
  await tell(sandbox, operator, once, async () => {
    await openGate(sandbox.management, demo, other);
    await joinNode(demo, () => followLaunch(sandbox, demo, real ? 'Karpenter' : 'Stand-in Karpenter'));
    sandbox.state?.records.write('toured', true);
    const steps = nextSteps(sandbox.management, demo.guest, other.guest);
    return karpenterLog ? `${steps}\nKarpenter logs to ${karpenterLog}\n` : steps;
  });
}

/** The clusters are the user's by now, so nothing is applied to them again. */
async function resume(sandbox: Sandbox, once: boolean): Promise<void> {
  const { management, resumed, cloud } = sandbox;
  say('Found the state of an earlier run. Starting the operator');
  await tell(sandbox, await startOperator(sandbox), once, async () => {
    for (const { id, privateDnsName } of cloud.instances.values()) {
      const machine = (sandbox.nodes ?? sandbox.machines).get(id);
      if (!machine) continue;
      // A machine that is stuck is part of the state too, and must not keep the user from it.
      const joined = waitFor(id, () => machine.stage === 'joined');
      await (once ? joined : joined.catch(() => undefined));
      say(`Node ${privateDnsName} ${machine.stage === 'joined' ? 'is back' : `waits at ${machine.stage}`}`);
    }
    const clusters = [management, ...[...resumed.values()].map(({ guest }) => guest)];
    const rows = clusters.map(
      ({ name, server, kubeconfig }) => `  ${name.padEnd(12)}${server}  ${kubeconfig}\n`,
    );
    return `\nKubeconfigs:\n${rows.join('')}`;
  });
}

/** Resolves to the path of its log. */
async function useRealKarpenter(sandbox: Sandbox): Promise<string> {
  say('Starting moto');
  const { path, append } = logFile('karpenter');
  await RealKarpenter.plugInto(sandbox, append);
  return path;
}

async function openGate(management: Cluster, demo: Tenant, other: Tenant): Promise<void> {
  say('Applying policy "canary", which turns the Autoprovision gate on for clusters labelled tier=canary');
  say('The policy also gives each of them a NodePool, and a limit of five nodes');
  const spec = {
    selector: { matchLabels: { tier: 'canary' } },
    featureGates: { Autoprovision: true },
    aws: { roleARN: ROLE_ARN_TEMPLATE },
    nodePools: [{ name: 'general' }],
    limits: { nodes: 5 },
  };
  await management.apply([manifest(Policies, { name: 'canary' }, { spec })]);

  await reachPhase(management, other, 'Disabled');
  await reachPhase(management, demo, 'Active');
}

async function followLaunch(sandbox: Sandbox, { infraID, guest }: Tenant, launcher: string): Promise<void> {
  const { id, imageId } = await waitFor('an instance', () => sandbox.cloud.instancesOf(infraID)[0]);
  say(`${launcher} launched ${id} with the operator's userdata and ${imageId}`);
  await followCertificates(sandbox, id, guest);
}

function nextSteps(management: Cluster, demo: Cluster, other: Cluster): string {
  return `
Look around, from another terminal:
  ${kubectlFor(management)} get autoprovisionpolicies,autoprovisioners -A
  ${kubectlFor(demo)} get nodes,nodeclaims,nodepools,ec2nodeclasses,csr,pods

Ask for another node:
  ${kubectlFor(demo)} run more --image=app --overrides='{"spec":{"containers":[{"name":"app","image":"app","resources":{"requests":{"cpu":"3"}}}]}}'

Turn the gate on for the other cluster, and see its node class appear:
  ${kubectlFor(management)} -n clusters label hostedcluster other tier=canary
  ${kubectlFor(other)} get ec2nodeclasses
`;
}
