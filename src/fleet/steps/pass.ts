import type { ClusterRecord } from '../../api/record.ts';
import type { Settings } from '../../api/settings.ts';
import { Blocked } from '../../contracts/blocked.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import type { Provider } from '../../contracts/provider.ts';
import type { Notice } from '../../kube/events.ts';
import type { AdminFiles } from '../admin-files.ts';
import type { Guest } from '../guest.ts';
import type { Installation } from '../installation.ts';
import type { Action, Decision } from '../phase.ts';
import type { Report } from '../report.ts';
import type { UpgradeSlots } from '../upgrade-slots.ts';

/** What the steps of one pass over an installed cluster share. */
export interface Pass {
  readonly cluster: HostedCluster;
  readonly provider: Provider;
  readonly installation: Installation;
  /** Undefined while it cannot be reached. */
  readonly guest: Guest | undefined;
  readonly report: Report;
  readonly files: AdminFiles;
  readonly upgrades: UpgradeSlots;
  readonly deletionTimeoutMs: number;
  /** The settings that the sources ask for. They replace the record's once they are seen to work. */
  readonly proposed: Settings | Blocked;
  /** The value of the acknowledge annotation. */
  readonly acknowledged: string | undefined;
  decision: Decision;
  record: ClusterRecord;
  readonly notify: (notice: Notice) => Promise<void>;
  /** The action that live reads call for, where the watches may be behind. */
  liveAction(): Promise<Action>;
}

export async function amendRecord(pass: Pass, change: Partial<ClusterRecord>): Promise<void> {
  pass.record = await pass.installation.amendRecord(change);
}

/** For what cannot be undone. Throws unless live reads still call for the action of this pass. */
export async function confirmAction(pass: Pass): Promise<void> {
  if ((await pass.liveAction()) === pass.decision.action) return;
  throw new Blocked('Reconciling', 'a watch of the management cluster is behind', { retry: true });
}
