// Each watch lags by its own amount, so together they can show a state that never was. What ends nodes asks again.
import { Autoprovisioner, Autoprovisioners, type OperatorAnswers } from '../api/autoprovisioner.ts';
import { Policies, Policy } from '../api/policy.ts';
import type { HostedCluster } from '../contracts/cluster.ts';
import type { Resolution } from '../gates/resolve.ts';
import type { KubeClient } from '../kube/client/client.ts';
import type { FleetView } from './view.ts';

/** What the policies and the override say, as the API server has them now. */
export async function resolveLive(
  client: KubeClient,
  view: FleetView,
  cluster: HostedCluster,
  operatorAnswers: OperatorAnswers,
): Promise<Resolution> {
  const { namespace, name } = cluster;
  const [policies, provisioner] = await Promise.all([
    client.list(Policies, Policy),
    client.get(Autoprovisioners, { namespace, name }, Autoprovisioner),
  ]);
  return view.resolve(cluster, operatorAnswers, {
    policies: view.toLayers(policies),
    override: provisioner?.spec ?? {},
  });
}
