// What a tenant reads in the guest's ConfigMap. Pure. No message here may name something on the management cluster.
import { stringify } from 'yaml';
import type { AutoprovisionerStatus } from '../../api/autoprovisioner.ts';
import type { NodeClassStatus } from '../../api/node-class-status.ts';
import { TENANTS_TO_FIX } from '../../api/reasons.ts';
import { findCondition } from '../../kube/objects/metadata.ts';
import { isOurCondition } from './conditions.ts';
import type { Overview } from './overview.ts';

/** In bytes. A ConfigMap holds 1 MiB, and a guest's admin decides how long each list is. */
const ROOM = { nodeClasses: 256 * 1024, nodePools: 16 * 1024, unjoinedMachines: 16 * 1024 };

/** The keys that describe the cluster as a whole. */
export function guestStatus(status: AutoprovisionerStatus): Record<string, string> {
  const { phase, nodeVersion, tokenExpiresAt, limits } = status;
  const conditions = (status.conditions ?? []).filter(isOurCondition);
  const classes = findCondition(conditions, 'NodeClassesReady');
  const isTenantsToFix = TENANTS_TO_FIX.includes(classes?.reason ?? '');
  return {
    phase: phase ?? '',
    ready: findCondition(conditions, 'Ready')?.status ?? 'Unknown',
    conditions: conditions.map(({ type, status, reason }) => `${type}=${status} (${reason})\n`).join(''),
    ...(nodeVersion && { nodeVersion }),
    ...(tokenExpiresAt && { tokenExpiresAt }),
    ...(limits && { limits: stringify(limits) }),
    ...(isTenantsToFix && { message: classes?.message }),
  };
}

/** The keys that change as machines come and go. */
export function guestDetails(
  overview: Overview,
  nodeClasses: NodeClassStatus[],
  pendingPods: number | undefined,
): Record<string, string> {
  const gates = nodeClasses
    .toSorted((a, b) => Number(a.launchesAllowed) - Number(b.launchesAllowed))
    .map(({ name, launchesAllowed, reason, message, failedLaunches, nextTrialAt }) => {
      return { name, launchesAllowed, reason, message, failedLaunches, nextTrialAt };
    });
  return {
    nodeClasses: yamlList(gates, ROOM.nodeClasses),
    nodePools: yamlList(overview.nodePools, ROOM.nodePools),
    unjoinedMachines: yamlList(overview.unjoinedMachines, ROOM.unjoinedMachines),
    driftedNodes: String(overview.driftedNodes),
    ...(pendingPods !== undefined && { pendingPods: String(pendingPods) }),
  };
}

/** As many of the items as fit, and a comment that counts the rest. */
function yamlList(items: object[], maxBytes: number): string {
  let text = '';
  let bytes = 0;
  for (const [index, item] of items.entries()) {
    // In YAML 1.1, which Kubernetes' tools read, an unquoted `on` is a boolean.
    const entry = stringify([item], { version: '1.1', lineWidth: 0 });
    bytes += Buffer.byteLength(entry);
    if (bytes > maxBytes) return `${text}# and ${items.length - index} more\n`;
    text += entry;
  }
  return text || '[]\n';
}
