import type { Settings } from '../../api/settings.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import type { PodInputs, PodPaths } from '../../contracts/provider.ts';
import { azureOf } from './settings.ts';

export const BOOTSTRAP_FILE = 'bootstrap.json';
const SERVER_ADDRESS = '127.0.0.1:8082';

const CONSTANT_ENV = {
  PROVISION_MODE: 'bootstrappingclient',
  NODEBOOTSTRAPPING_SERVER_URL: SERVER_ADDRESS,
  // Karpenter requires these two, but neither reaches the userdata that we serve.
  CLUSTER_ENDPOINT: 'https://unused.invalid',
  KUBELET_BOOTSTRAP_TOKEN: 'unused',
  // The guest brings its own network plugin.
  NETWORK_PLUGIN: 'none',
  NETWORK_PLUGIN_MODE: '',
  NETWORK_DATAPLANE: '',
  // Narrows the SDK's default chain, which would go on to the identity of the management cluster's node.
  AZURE_TOKEN_CREDENTIALS: 'WorkloadIdentityCredential',
};

export const RESERVED_ENV = [
  ...Object.keys(CONSTANT_ENV),
  ...['CLUSTER_NAME', 'LOCATION', 'ARM_RESOURCE_GROUP', 'AZURE_NODE_RESOURCE_GROUP', 'AZURE_SUBSCRIPTION_ID'],
  ...['AZURE_TENANT_ID', 'AZURE_CLIENT_ID', 'AZURE_FEDERATED_TOKEN_FILE', 'AZURE_CLIENT_SECRET'],
  ...['VNET_SUBNET_ID', 'SSH_PUBLIC_KEY', 'NODE_IDENTITIES'],
];

export function pod({ infraID }: HostedCluster, settings: Settings, paths: PodPaths): PodInputs {
  const azure = azureOf(settings);
  return {
    files: {},
    env: {
      ...CONSTANT_ENV,
      CLUSTER_NAME: infraID,
      LOCATION: azure.location,
      AZURE_SUBSCRIPTION_ID: azure.subscriptionID,
      ARM_RESOURCE_GROUP: azure.nodeResourceGroup,
      AZURE_NODE_RESOURCE_GROUP: azure.nodeResourceGroup,
      VNET_SUBNET_ID: azure.subnetID,
      SSH_PUBLIC_KEY: azure.sshPublicKey,
      ...(azure.nodeIdentities && { NODE_IDENTITIES: azure.nodeIdentities.join(',') }),
      AZURE_TENANT_ID: azure.tenantID,
      AZURE_CLIENT_ID: azure.clientID,
      AZURE_FEDERATED_TOKEN_FILE: paths.cloudToken,
    },
    needsAccountToken: true,
    sidecar: {
      name: 'bootstrap-server',
      files: [BOOTSTRAP_FILE],
      args: [
        'bootstrap-server',
        `--listen=${SERVER_ADDRESS}`,
        `--data=${paths.sidecarFolder}/${BOOTSTRAP_FILE}`,
        `--subscription=${azure.subscriptionID}`,
        `--resource-group=${azure.nodeResourceGroup}`,
        `--cluster-name=${infraID}`,
      ],
    },
  };
}
