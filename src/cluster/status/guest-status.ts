// What a tenant reads in the guest's ConfigMap. Pure.
import type { AutoprovisionerStatus } from '../../api/autoprovisioner.ts';
import { TENANTS_TO_FIX } from '../../api/reasons.ts';
import { findCondition } from '../../kube/objects/metadata.ts';

/** The status for the guest's own ConfigMap. It has no message that could name something on the management cluster. */
export function guestStatus(status: AutoprovisionerStatus): Record<string, string> {
  const { phase, conditions = [], nodeVersion, tokenExpiresAt } = status;
  const classes = findCondition(conditions, 'NodeClassesReady');
  const isTenantsToFix = TENANTS_TO_FIX.includes(classes?.reason ?? '');
  return {
    phase: phase ?? '',
    ready: findCondition(conditions, 'Ready')?.status ?? 'Unknown',
    conditions: conditions.map(({ type, status, reason }) => `${type}=${status} (${reason})\n`).join(''),
    ...(nodeVersion && { nodeVersion }),
    ...(tokenExpiresAt && { tokenExpiresAt }),
    ...(isTenantsToFix && { message: classes?.message }),
  };
}
