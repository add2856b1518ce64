import type { Settings } from '../../api/settings.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import type { AccessRequest, CloudAccessPolicies } from '../../contracts/provider.ts';
import { azureOf, completeSettings, groupPath } from './settings.ts';

/** The federated credential and the role assignments of one cluster's identity. */
export function accessPolicies(
  cluster: HostedCluster,
  settings: Settings,
  { trusted }: AccessRequest,
): CloudAccessPolicies {
  const azure = azureOf(completeSettings(cluster, settings));
  const assign = (role: string, scopes: string[]): object[] => scopes.map((scope) => ({ role, scope }));
  const group = groupPath(azure);
  const network = azure.subnetID.replace(/\/subnets\/[^/]+$/, '');
  // An identity has a federated credential for each issuer, so the one that is in use needs no change.
  const { issuerURL, subject, audience } = trusted[0];
  return {
    role: azure.clientID,
    trustPolicy: {
      name: issuerURL ? 'autoprovision' : 'karpenter',
      issuer: issuerURL ?? '<issuer>',
      subject,
      audiences: [audience],
    },
    permissionPolicy: {
      roleAssignments: [
        ...assign('Virtual Machine Contributor', [group]),
        ...assign('Network Contributor', [group, azure.subnetID]),
        ...assign('Reader', [network]),
        ...assign('Managed Identity Operator', [group, ...(azure.nodeIdentities ?? [])]),
      ],
    },
    notes: [
      ...(issuerURL
        ? []
        : ["Replace <issuer> with the public URL of the issuer of the guest's ServiceAccount tokens."]),
      "An override can name the group, the subnet and the identities: check that each scope is this cluster's.",
    ],
  };
}
