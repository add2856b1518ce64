import { ourCrds } from '../api/crds.ts';
import { OPERATOR } from '../api/names.ts';
import { shimPoolCrd } from '../api/shim-pool.ts';
import { manifest, Namespaces, ServiceAccounts, type Manifest } from '../kube/objects/resources.ts';
import { confinement } from './confinement.ts';
import {
  disruptionBudget,
  OPERATOR_LABELS,
  operatorDeployment,
  type DeploymentOptions,
} from './deployment.ts';
import { homeGuard } from './home-guard.ts';
import { monitoring } from './monitoring.ts';
import { operatorRbac } from './rbac.ts';

export interface InstallationOptions extends DeploymentOptions {
  monitoring: boolean;
}

/** Deleting a CRD deletes every policy and override with it. */
const NEVER_PRUNED = {
  'argocd.argoproj.io/sync-options': 'Prune=false,Delete=false',
  'helm.sh/resource-policy': 'keep',
};

/** In the order of applying: the admission policies are in place before the operator gets any RBAC rights. */
export function installation(options: InstallationOptions): Manifest[] {
  const { namespace } = options;
  const objects = [
    manifest(Namespaces, { name: namespace, labels: { 'pod-security.kubernetes.io/enforce': 'restricted' } }),
    ...confinement(namespace),
    ...homeGuard(namespace),
    manifest(ServiceAccounts, { namespace, name: OPERATOR }),
    ...operatorRbac(namespace),
    operatorDeployment(options),
    disruptionBudget(namespace),
    ...(options.monitoring ? monitoring(namespace) : []),
  ];
  return [...installedCrds(), ...objects.map(labelled)];
}

export function installedCrds(): Manifest[] {
  return [...ourCrds(), shimPoolCrd()].map((crd) =>
    labelled({ ...crd, metadata: { ...crd.metadata, annotations: NEVER_PRUNED } }),
  );
}

function labelled(object: Manifest): Manifest {
  const labels = { ...OPERATOR_LABELS, ...object.metadata.labels };
  return { ...object, metadata: { ...object.metadata, labels } };
}
