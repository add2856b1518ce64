import type { Claim } from '../../contracts/claim.ts';
import { someOf } from '../../util/text.ts';
import type { Backup, Backups, MachinesLeft } from '../runtime/backups.ts';
import type { ClusterEvents } from '../status/events.ts';

/** More would not fit into an Event. */
const MOST_NAMED = 150;
/** The cluster's infraID finds the rest. This keeps the backup far below the size that a Secret may have. */
const MOST_STORED = 5000;

export const DID_NOT_END = 'they were asked to end, and have not';

/** The machines that claims name, for when the cloud cannot be asked. A guest wrote these, so only plain ids count. */
export function claimedMachines(claims: Claim[]): string[] {
  const ids = claims.map(({ providerID = '' }) => providerID.slice(providerID.lastIndexOf('/') + 1));
  return ids.filter((id) => /^[-\w.]{1,80}$/.test(id));
}

/** Names machines that we cannot end: in an Event, and in the cluster's backup, which raises an alert. */
export async function reportMachinesLeft(
  backup: Backup,
  { machines, cause }: MachinesLeft,
  backups: Backups,
  events: ClusterEvents,
): Promise<void> {
  const which = someOf(machines, MOST_NAMED) || 'none is known by name';
  // The cause comes first, since an Event's message is cut at its end.
  const message = `Machines of infraID ${backup.record.infraID ?? ''} may be left, since ${cause}. They are: ${which}`;
  await events.record({ type: 'Warning', reason: 'MachinesLeft', message });
  await backups.store({ ...backup, left: { cause, machines: machines.slice(0, MOST_STORED) } });
}
