// The condition KarpenterReady. Nothing else starts or stops Karpenter.
import type { KarpenterVersion } from '../../api/record.ts';
import type { Cloud } from '../../contracts/cloud.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { deployment, podAccount } from '../../karpenter/deployment.ts';
import { POD_PATHS } from '../../karpenter/pod-files.ts';
import type { Context } from '../context.ts';
import type { Action } from '../decide/phase.ts';
import { decideReplicas, type ReplicaFacts } from '../decide/replicas.ts';
import type { Guest } from '../runtime/guest.ts';
import type { ClusterRuntime } from '../runtime/runtime.ts';
import { problemOf, runPreflight } from './cloud.ts';
import { prepareStart } from './start-guard.ts';
import { startupFiles } from './tokens.ts';

export interface KarpenterFindings extends Pick<ReplicaFacts, 'areClassesInjected' | 'endsMachines'> {
  cloud: Cloud;
  hasSecret: boolean;
  /** Set once the guest has all that this version of Karpenter needs. */
  version: KarpenterVersion | undefined;
}

/** For the actions that stop Karpenter whatever the steps find. It needs neither the guest nor the cloud. */
export async function stopIfDecided(runtime: ClusterRuntime, action: Action): Promise<void> {
  if (decideReplicas({ action }) === 0) await runtime.karpenter.stop();
}

/** False for one that must give way to another Karpenter, or whose record was rebuilt only to protect deletion. */
export function isOurKarpenterRunning({ cluster, runtime }: Context): boolean {
  return !runtime.karpenter.isAtZero && !cluster.conflict && !runtime.record.recovered;
}

export async function keepKarpenter(
  context: Context,
  found: KarpenterFindings,
): Promise<{ isDeployed: boolean; wasStopped: boolean }> {
  const { action, guest, runtime, report } = context;
  const { version } = found;
  const isWanted =
    action === 'run' || found.endsMachines === true || (action === 'drain' && version !== undefined);
  const preflight = guest && isWanted ? await runPreflight(context) : undefined;
  const isStopped = runtime.karpenter.isAtZero;
  const configured = version && configuredReplicas(context);
  const replicas = decideReplicas({ ...found, action, configured, isStopped, preflight });

  if (replicas === 0) await runtime.karpenter.stop();
  if (!replicas || !guest || !version) {
    if (action === 'drain' && preflight) report.fail('Ready', problemOf(preflight));
    return { isDeployed: false, wasStopped: isStopped || replicas === 0 };
  }
  // A drain or a deletion is never Ready, so there it is the Ready condition that shows what keeps it from going on.
  const type = action === 'run' ? 'KarpenterReady' : 'Ready';
  let isDeployed = false;
  try {
    if (isStopped) await checkStart(context, guest, found);
    // A first start is recorded before it can launch anything. An upgrade is recorded once it has been applied.
    if (!runtime.record.karpenter) await runtime.amendRecord({ karpenter: version });
    await deploy(context, guest, version, replicas);
    isDeployed = true;
    await runtime.amendRecord({ karpenter: version });
    if (action === 'run') await report.step(type, () => runtime.karpenter.check());
  } catch (error) {
    report.fail(type, error);
  }
  return { isDeployed, wasStopped: isStopped };
}

function configuredReplicas({ provider, cluster, runtime }: Context): number {
  const { settings } = runtime.record;
  return settings.karpenter?.replicas ?? provider.pod(cluster, settings, POD_PATHS).defaults?.replicas ?? 1;
}

async function checkStart(
  context: Context,
  guest: Guest,
  { cloud, hasSecret }: KarpenterFindings,
): Promise<void> {
  if (!hasSecret) throw new ConditionError('Waiting', 'Karpenter has no credentials yet');
  // A deleted cluster is meant to lose its nodes.
  if (context.action === 'delete') return;
  if (cloud.failure) throw cloud.failure;
  await prepareStart(context, guest, cloud);
}

async function deploy(
  context: Context,
  guest: Guest,
  version: KarpenterVersion,
  replicas: number,
): Promise<void> {
  const { cluster, provider, runtime, services } = context;
  const { settings } = runtime.record;
  const namespace = cluster.controlPlaneNamespace;
  const conventions = runtime.handle.podConventions?.(version.podRevision ?? 0);
  const runAsUser = await services.podUsers.choose(services.client, conventions?.runAsUser);
  await runtime.applier.ensure(podAccount(namespace));
  await runtime.applier.ensure(
    deployment({
      ...provider.pod(cluster, settings, POD_PATHS),
      namespace,
      replicas,
      image: version.image,
      sidecarImage: version.sidecarImage,
      settings: settings.karpenter,
      conventions: { labels: {}, annotations: {}, spec: {}, ...conventions, runAsUser },
      files: startupFiles(context, guest),
    }),
  );
}
