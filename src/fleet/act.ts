import type { Autoprovisioner } from '../api/autoprovisioner.ts';
import { ANNOTATIONS } from '../api/names.ts';
import type { ClusterRecord } from '../api/record.ts';
import type { Pass } from '../cluster/context.ts';
import { gateRecord } from '../cluster/decide/drain-orders.ts';
import { decidePhase, type Action, type Decision, type HasClaims } from '../cluster/decide/phase.ts';
import { identityOf, proposedSettings, providerFor } from '../cluster/decide/settings.ts';
import { finishDeletion } from '../cluster/deletion/execute.ts';
import type { Guest } from '../cluster/runtime/guest.ts';
import type { Installation } from '../cluster/runtime/runtime.ts';
import type { Report } from '../cluster/status/report.ts';
import { keepCredentials } from '../cluster/steps/credentials.ts';
import { drain } from '../cluster/steps/drain.ts';
import { run, upkeep } from '../cluster/steps/karpenter.ts';
import { meetNamesake } from '../cluster/steps/namesake.ts';
import { remove } from '../cluster/steps/removal.ts';
import { settleUpgrade } from '../cluster/steps/upgrade.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import { ConditionError } from '../contracts/condition-error.ts';
import type { Resolution } from '../gates/resolve.ts';
import { sameJson } from '../util/json.ts';

export interface Occasion {
  cluster: HostedCluster;
  provisioner: Autoprovisioner | undefined;
  resolution: Resolution;
  report: Report;
  /** If Karpenter is to run, only renew tokens and start approving. */
  credentialsOnly: boolean;
  services: Pick<Pass, 'files' | 'upgrades' | 'deletionTimeoutMs' | 'notify'>;
  open(): Installation;
  withdrawReady(): Promise<void>;
  /** Unless the pass ends first, and so writes its own status. */
  withdrawReadySoon(): void;
  resolveLive(cluster: HostedCluster): Promise<Resolution>;
}

const ACTIONS: Record<Exclude<Action, 'none'>, (pass: Pass) => Promise<unknown>> = {
  run,
  hold: upkeep,
  pause: upkeep,
  drain,
  remove,
  delete: finishDeletion,
};

/** Decides a cluster's phase and carries it out. What goes wrong is in the report. */
export async function act(occasion: Occasion): Promise<Decision> {
  const { provisioner, resolution, report, services } = occasion;
  const previous = provisioner?.status?.phase;
  const decide = (cluster: HostedCluster, claims: HasClaims): Decision =>
    decidePhase({ cluster, resolution, claims, previous });
  let decision = decide(occasion.cluster, 'unknown');
  if (decision.action === 'none') return decision;

  try {
    if (occasion.cluster.namesake) {
      const installation = occasion.open();
      await installation.karpenter.observe();
      if (decision.action === 'pause') await installation.karpenter.stop();
      await meetNamesake(occasion.cluster, installation);
      report.againIn(0);
      return decision;
    }
    const provider = providerFor(occasion.cluster, resolution);
    const proposed = proposedSettings(occasion.cluster, resolution, provider);
    const settings = occasion.cluster.record?.settings ?? proposed;
    if (settings instanceof ConditionError) {
      report.fail('CloudReady', settings);
      return decision;
    }
    const installation = occasion.open();
    await installation.karpenter.observe();
    // Before anything that can be slow.
    const isStopped = decision.action === 'pause';
    if (isStopped) {
      await installation.karpenter.stop();
      occasion.withdrawReadySoon();
    } else if (decision.action !== 'run' || !sameJson(proposed, settings)) {
      await occasion.withdrawReady();
    }

    const guest = await report.step('GuestReady', () => installation.connect(provider.upstreamLease));
    const cluster = withRival(occasion.cluster, guest, report);
    decision = decide(cluster, guest?.hasClaims ?? 'unknown');
    const { action } = decision;
    if (action === 'none' || (!guest && !cluster.record)) return decision;
    if (action === 'pause' && !isStopped) await installation.karpenter.stop();
    if (guest) countNodes(guest, report);

    const current = {
      ...gateRecord(cluster, resolution, previous),
      ...identityOf(cluster),
      ...(await installation.handle.fingerprint()),
      // A pause can call off a deletion, and a restored cluster is not being deleted.
      ...(action !== 'delete' && { deletedAt: undefined, terminatingSince: undefined }),
      ...((action === 'run' || action === 'drain') && { recovered: undefined }),
    };
    let record: ClusterRecord = cluster.record ?? {
      format: 1,
      provider: provider.name,
      settings,
      ...current,
    };
    if (!cluster.record) await installation.handle.saveRecord(record);
    else if (!record.removing) record = await installation.amendRecord(current);
    else if (action === 'pause' || action === 'hold') return decision;

    const acknowledged = provisioner?.metadata.annotations[ANNOTATIONS.acknowledge];
    const pass: Pass = {
      ...services,
      cluster,
      provider,
      installation,
      guest,
      report,
      proposed,
      acknowledged,
      decision,
      record,
      liveAction: () => liveAction(occasion, installation),
    };
    await carryOut(action, pass, occasion);
    report.againIn(installation.karpenter.pollMs);
    return pass.decision;
  } catch (error) {
    report.fail('Ready', error);
    return decision;
  }
}

async function carryOut(action: keyof typeof ACTIONS, pass: Pass, occasion: Occasion): Promise<void> {
  if (occasion.credentialsOnly && action === 'run') {
    await keepCredentials(pass);
    return;
  }
  await ACTIONS[action](pass);
  await settleUpgrade(pass);
  if (action === 'delete' || action === 'remove') return;
  await pass.installation.backUp().catch((error: unknown) => pass.report.fail('CloudReady', error));
}

async function liveAction(occasion: Occasion, { handle }: Installation): Promise<Action> {
  const cluster = await handle.readLive();
  if (!cluster) return 'none';
  // No source has a say in a deletion, so none that is unreadable may hold it up.
  const resolution =
    cluster.deletedAt === undefined ? await occasion.resolveLive(cluster) : occasion.resolution;
  return decidePhase({ cluster, resolution, claims: 'yes', previous: occasion.provisioner?.status?.phase })
    .action;
}

function withRival(cluster: HostedCluster, guest: Guest | undefined, report: Report): HostedCluster {
  const rival = guest?.rival();
  report.againAt(rival?.until);
  if (!rival || cluster.conflict) return cluster;
  return { ...cluster, conflict: { message: rival.message, sharesMachines: false } };
}

function countNodes(guest: Guest, report: Report): void {
  const claims = guest.claims.values();
  const registered = claims.filter(({ nodeName }) => nodeName);
  report.figures.nodeClaims = claims.length;
  report.figures.nodes = registered.length;
  report.figures.vCPUs = registered.reduce((sum, { vCPUs }) => sum + vCPUs, 0);
}
