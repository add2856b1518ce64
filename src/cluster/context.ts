import type { ClusterRecord } from '../api/record.ts';
import type { Settings } from '../api/settings.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import { ConditionError } from '../contracts/condition-error.ts';
import type { Provider } from '../contracts/provider.ts';
import type { UpgradeSlots } from '../fleet/upgrade-slots.ts';
import type { Notice } from '../kube/runtime/events.ts';
import type { Action, Decision } from './decide/phase.ts';
import type { AdminFiles } from './runtime/admin-files.ts';
import type { Guest } from './runtime/guest.ts';
import type { Installation } from './runtime/runtime.ts';
import type { Report } from './status/report.ts';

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
  readonly proposed: Settings | ConditionError;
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
  throw new ConditionError('Reconciling', 'a watch of the management cluster is behind', { retry: true });
}
