// The condition GuestReady: the guest's API server answers, and has what Karpenter needs.
import type { KarpenterVersion } from '../../api/record.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import { ConditionError, orConditionError } from '../../contracts/condition-error.ts';
import { checkStoredVersions, isEstablished } from '../../karpenter/crds.ts';
import { wantedImages } from '../../karpenter/images.ts';
import { guestRbac } from '../../karpenter/rbac.ts';
import { Crds, type Manifest } from '../../kube/objects/resources.ts';
import type { Context } from '../context.ts';
import type { Guest } from '../runtime/guest.ts';
import type { Reporter } from '../status/report.ts';
import { handOver, needsHandOver } from './hand-over.ts';
import { versionToRun } from './upgrade.ts';

/** The cluster, with a conflict if another Karpenter runs in its guest. */
export function withOtherKarpenter(
  cluster: HostedCluster,
  guest: Guest | undefined,
  report: Reporter,
): HostedCluster {
  const other = guest?.otherKarpenter();
  report.againAt(other?.until);
  if (!other || cluster.conflict) return cluster;
  return { ...cluster, conflict: { message: other.message, sharesMachines: false } };
}

export function countNodes({ guest, report }: Context): void {
  if (!guest) return;
  const claims = guest.claims.values();
  const registered = claims.filter(({ nodeName }) => nodeName);
  const vCPUs = registered.reduce((sum, claim) => sum + claim.vCPUs, 0);
  report.measure({ nodeClaims: claims.length, nodes: registered.length, vCPUs });
}

/** Installs CRDs, RBAC and admission policies. Resolves to the version of Karpenter that can now run, if one can. */
export async function installInGuest(context: Context): Promise<KarpenterVersion | undefined> {
  const { guest, cluster, runtime, report } = context;
  // A record that was rebuilt from the guest's claims only protects deletion, until the gate is on or a drain is asked for.
  if (!guest || runtime.record.recovered) return undefined;
  return report.step('GuestReady', async () => {
    if (!cluster.conflict) return install(context, guest);
    if (needsHandOver(guest)) await handOver(guest, context.provider, cluster);
    return undefined;
  });
}

async function install(context: Context, guest: Guest): Promise<KarpenterVersion> {
  const { provider, cluster, runtime } = context;
  if (runtime.karpenter.isAtZero) {
    const remains = (await runtime.handle.nativeKarpenterRemains?.(guest.client)) ?? [];
    if (remains.length > 0) throw new ConditionError('Conflict', remains.join('; '), { retry: true });
  }
  const [version] = await Promise.all([
    installCrds(context, guest),
    grantRights(context, guest),
    ensureAll(guest, provider.admissionPolicies(cluster, runtime.record.settings)),
  ]);
  // Until now these watches may have been waiting for their CRDs.
  guest.claims.retryNow();
  guest.nodePools.retryNow();
  await Promise.all([guest.claims.current(), guest.nodePools.attempted]);
  return version;
}

/** A Karpenter that is only to end nodes may not launch, also while its drain is interrupted. */
export function mayLaunch({ action, provisioner }: Context): boolean {
  const phase = action === 'hold' ? provisioner?.status?.phase : undefined;
  return action !== 'drain' && action !== 'delete' && phase !== 'Draining' && phase !== 'Deleting';
}

export function grantRights(context: Context, guest: Guest): Promise<void> {
  return ensureAll(guest, guestRbac(context.provider.guestRules, mayLaunch(context)));
}

export async function ensureAll(guest: Guest, objects: Manifest[]): Promise<void> {
  await Promise.all(objects.map((object) => guest.applier.ensure(object, { exclusive: true })));
}

async function installCrds(context: Context, guest: Guest): Promise<KarpenterVersion> {
  const { provider, cluster, services } = context;
  const { record } = context.runtime;
  const set = orConditionError(() => services.view.files.crds(provider, record.settings));
  if (set instanceof ConditionError) {
    // The CRDs of a Karpenter that has run are in the guest already.
    if (record.karpenter) return record.karpenter;
    throw set;
  }
  const { podRevision } = context.runtime.handle;
  const images = wantedImages(provider, cluster, record.settings);
  const wanted = { ...images, crds: set.digest, ...(podRevision && { podRevision }) };
  const version = await versionToRun(context, guest, wanted, set);
  // A cluster that waits for its upgrade keeps its older CRDs. We no longer have those, so we only add missing ones.
  const due = set.crds.filter(
    ({ metadata }) => version.crds === set.digest || !guest.owned[Crds.kind]?.get(metadata),
  );
  const established = await Promise.all(
    due.map((crd) =>
      guest.applier.ensure(crd, {
        exclusive: true,
        beforeUpdate: (live) => checkStoredVersions(live, crd),
        isReady: isEstablished,
      }),
    ),
  );
  const waiting = due[established.indexOf(false)];
  if (waiting)
    throw new ConditionError('CrdsNotEstablished', `CRD ${waiting.metadata.name} is not established yet`);
  return version;
}
