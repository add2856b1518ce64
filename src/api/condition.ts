import * as z from 'zod';
import { oneLine, timestamp } from '../util/text.ts';

export const DateTime = z.string().meta({ format: 'date-time' });

export const StatusCondition = z.object({
  type: z.string(),
  status: z.enum(['True', 'False', 'Unknown']),
  reason: z.string(),
  message: z.string(),
  observedGeneration: z.int().optional(),
  lastTransitionTime: DateTime,
});
export type StatusCondition = z.infer<typeof StatusCondition>;

export const StatusConditions = z
  .array(StatusCondition)
  .meta({ 'x-kubernetes-list-type': 'map', 'x-kubernetes-list-map-keys': ['type'] });

export type Finding = Pick<StatusCondition, 'type' | 'status' | 'reason' | 'message'>;

/** Turns findings into conditions. One whose status has not changed keeps its lastTransitionTime. */
export function toConditions(
  findings: Finding[],
  now: number,
  previous: StatusCondition[] = [],
  observedGeneration?: number,
): StatusCondition[] {
  return findings.map((finding) => {
    const unchanged = previous.find(({ type, status }) => type === finding.type && status === finding.status);
    return {
      ...finding,
      message: oneLine(finding.message),
      observedGeneration,
      lastTransitionTime: unchanged?.lastTransitionTime ?? timestamp(now),
    };
  });
}
