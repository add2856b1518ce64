import { toConditions } from '../api/condition.ts';
import { Policies, type PolicyStatus } from '../api/policy.ts';
import { applies } from '../gates/resolve.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { isTrue } from '../kube/objects/metadata.ts';
import { writeStatus } from '../kube/runtime/status.ts';
import type { FleetView } from './view.ts';

/** Writes each policy's counts and validity, where they changed. */
export async function writePolicyStatuses(client: KubeClient, view: FleetView): Promise<void> {
  const clusters = view.platform.keys().flatMap((key) => view.readableCluster(key) ?? []);
  const isReady = (key: string): boolean =>
    isTrue(view.provisioners.get(key)?.status?.conditions ?? [], 'Ready');

  const due = view.layers.flatMap((layer) => {
    const policy = view.policies.get(layer.name);
    if (!policy) return [];
    const { generation } = policy.metadata;
    const matched = clusters.filter((cluster) => applies(layer, cluster));
    const validity = layer.problem
      ? ({ status: 'False', reason: 'InvalidPolicy', message: layer.problem } as const)
      : ({ status: 'True', reason: 'AsExpected', message: '' } as const);
    const status: PolicyStatus = {
      observedGeneration: generation,
      matched: matched.length,
      ready: matched.filter(({ key }) => isReady(key)).length,
      conditions: toConditions(
        [{ type: 'Valid', ...validity }],
        client.clock.now(),
        policy.status?.conditions,
        generation,
      ),
    };
    return [{ policy, status }];
  });
  const kind = { resource: Policies, cache: view.policies };
  for (const { policy, status } of due) await writeStatus(client, kind, policy, status);
}
