import type { KarpenterVersion } from '../../api/record.ts';
import { ConditionError, orConditionError } from '../../contracts/condition-error.ts';
import { checkStoredVersions, isEstablished } from '../../karpenter/crds.ts';
import { wantedImages } from '../../karpenter/deployment.ts';
import { guestRbac } from '../../karpenter/rbac.ts';
import { Crds, type Manifest } from '../../kube/objects/resources.ts';
import type { Pass } from '../context.ts';
import type { Guest } from '../runtime/guest.ts';
import { versionToRun } from './upgrade.ts';

/** Installs CRDs, RBAC and admission policies. Resolves to the version of Karpenter that they are for. */
export async function installInGuest(pass: Pass, guest: Guest): Promise<KarpenterVersion> {
  const { provider, cluster, installation } = pass;
  if (installation.karpenter.isAtZero) {
    const leftovers = await installation.handle.leftovers(guest.client);
    if (leftovers.length > 0) throw new ConditionError('Conflict', leftovers.join('; '), { retry: true });
  }
  const [version] = await Promise.all([
    installCrds(pass, guest),
    grantRights(pass, guest),
    ensureAll(guest, provider.admissionPolicies(cluster)),
  ]);
  // Until now the claims' watch may have been waiting for its CRD.
  guest.claims.retryNow();
  await guest.claims.current();
  return version;
}

export function grantRights({ provider, decision }: Pass, guest: Guest): Promise<void> {
  const mayLaunch = decision.phase !== 'Draining' && decision.phase !== 'Deleting';
  return ensureAll(guest, guestRbac(provider.guestRules, mayLaunch));
}

async function ensureAll(guest: Guest, objects: Manifest[]): Promise<void> {
  await Promise.all(objects.map((object) => guest.applier.ensure(object, { exclusive: true })));
}

async function installCrds(pass: Pass, guest: Guest): Promise<KarpenterVersion> {
  const { provider, cluster, record, files } = pass;
  const set = orConditionError(() => files.crds(provider, record.settings));
  if (set instanceof ConditionError) {
    // The CRDs of a Karpenter that has run are in the guest already.
    if (record.karpenter) return record.karpenter;
    throw set;
  }
  const wanted = { ...wantedImages(provider, cluster, record.settings), crds: set.digest };
  const version = await versionToRun(pass, guest, wanted, set);
  // We no longer have the CRDs of an older version, so until its turn comes a cluster only gets missing ones.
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
