import { isEstablished } from '../../src/karpenter/crds.ts';
import type { KubeClient } from '../../src/kube/client/client.ts';
import { Identified } from '../../src/kube/objects/metadata.ts';
import { Crds, Deployments } from '../../src/kube/objects/resources.ts';
import { NodeClassResource } from '../../src/providers/aws/nodeclass/node-class.ts';
import type { Sandbox } from '../../src/sandbox/sandbox.ts';
import { waitFor } from '../../src/sandbox/servers/wait.ts';
import type { Tenant } from '../../src/sandbox/stand-ins/hypershift/tenant.ts';
import { untilExists } from './observe.ts';
import { timed } from './results.ts';

export function untilClassIsServed(guest: KubeClient): Promise<void> {
  const name = `${NodeClassResource.plural}.karpenter.k8s.aws`;
  return untilExists(guest, Crds, { name }, isEstablished);
}

/** From now until the Deployment and the class `default` exist. */
export function timeUntilInstalled(sandbox: Sandbox, tenant: Tenant, deployment: string): Promise<number> {
  const guest = tenant.guest.client;
  const untilClassExists = async (): Promise<void> => {
    await untilClassIsServed(guest);
    // A server throttles watches of a kind that it has just begun to serve, which would add their backoff.
    await waitFor('the class', () => guest.get(NodeClassResource, { name: 'default' }, Identified), {
      intervalMs: 20,
    });
  };
  const ref = { namespace: tenant.controlPlaneNamespace, name: deployment };
  return timed(() =>
    Promise.all([untilClassExists(), untilExists(sandbox.management.client, Deployments, ref)]),
  );
}
