import { ourCrds } from '../api/crds.ts';
import { OPERATOR } from '../api/names.ts';
import { manifest, Namespaces, ServiceAccounts, type Manifest } from '../kube/resources.ts';
import { operatorRbac } from './rbac.ts';

export function installation(namespace: string): Manifest[] {
  return [
    ...ourCrds(),
    manifest(Namespaces, { name: namespace }),
    manifest(ServiceAccounts, { namespace, name: OPERATOR }),
    ...operatorRbac(namespace),
  ];
}
