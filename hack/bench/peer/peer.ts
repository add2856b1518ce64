import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { GUEST_ACCOUNT } from '../../../src/api/names.ts';
import {
  manifest,
  resource,
  Secrets,
  ServiceAccounts,
  type Ref,
} from '../../../src/kube/objects/resources.ts';
import type { Sandbox } from '../../../src/sandbox/sandbox.ts';
import { Program, scratchFolder } from '../../../src/sandbox/servers/processes.ts';
import { HostedControlPlanes, HS, openCrd } from '../../../src/sandbox/stand-ins/hypershift/api.ts';
import { roleARN } from '../../../src/sandbox/stand-ins/hypershift/cluster-objects.ts';
import type { Tenant } from '../../../src/sandbox/stand-ins/hypershift/tenant.ts';
import { DEFAULT_VERSION } from '../../../src/sandbox/stand-ins/hypershift/validation.ts';
import { condition, withConditions } from '../../../src/sandbox/stand-ins/loop.ts';
import { base64 } from '../../../src/util/schemas.ts';
import { timeUntilInstalled } from '../installed.ts';
import { untilQuiet } from '../usage.ts';
import { startRegistry, type Registry } from './registry.ts';

/** HyperShift's karpenter-operator, serving a cluster of its own. */
export interface Peer {
  tenant: Tenant;
  program: Program;
  /** From the start of its process until its Deployment and its node class exist. */
  startMs: number;
  userDataSecret: Ref;
  stop(): Promise<void>;
}

const Components = resource(`${HS}/v1beta1`, 'ControlPlaneComponent');
const WATCHED = [
  Components,
  resource('cluster.x-k8s.io/v1beta1', 'Cluster'),
  resource('monitoring.coreos.com/v1', 'PodMonitor'),
];

export async function startPeer(sandbox: Sandbox, binary: string): Promise<Peer> {
  const registry = await startRegistry(DEFAULT_VERSION);
  const karpenter = { platform: 'AWS', aws: { roleARN: roleARN('peer', 'karpenter') } };
  const tenant = await sandbox.addHostedCluster({
    name: 'peer',
    controllers: false,
    spec: {
      autoNode: { provisionerConfig: { name: 'Karpenter', karpenter } },
      release: { image: registry.releaseImage },
    },
  });
  const userDataSecret = await prepareControlPlane(sandbox, tenant);
  const env = await environment(sandbox, tenant, registry);
  const namespace = tenant.controlPlaneNamespace;
  // Its own admission policy lets no other user change a class.
  const access = await tenant.guest.accessAsUser('system:hosted-cluster-config', ['system:masters']);
  const args = [
    `--target-kubeconfig=${tenant.guest.kubeconfigFor(access)}`,
    `--namespace=${namespace}`,
    '--control-plane-operator-image=images.example/control-plane-operator',
    '--hypershift-operator-image=images.example/hypershift-operator',
    `--ignition-endpoint=${sandbox.hypershift.ignition.endpoint}`,
  ];

  const program = new Program(binary, args, { name: 'the peer', env });
  const startMs = await Promise.race([
    timeUntilInstalled(sandbox, tenant, 'karpenter').catch(() => NaN),
    program.exited.then(() => NaN),
  ]);
  if (Number.isNaN(startMs)) throw program.failure('did not install Karpenter');
  await untilQuiet(program);
  const stop = async (): Promise<void> => {
    await program.kill();
    registry.close();
  };
  return { tenant, program, startMs, userDataSecret, stop };
}

/** Adds what the rest of HyperShift would. Resolves to the Secret whose userdata the peer injects. */
async function prepareControlPlane({ management, cloud }: Sandbox, tenant: Tenant): Promise<Ref> {
  const { client } = management;
  const namespace = tenant.controlPlaneNamespace;
  const component = { namespace, name: 'karpenter-operator' };
  // The peer's own ignition controller lacks its inputs here, and writes no such Secret.
  const userData = manifest(
    Secrets,
    {
      namespace,
      name: 'user-data-default-karpenter',
      labels: {
        [`${HS}/managed-by-karpenter`]: 'true',
        [`${HS}/ami`]: cloud.image(DEFAULT_VERSION, 'amd64'),
      },
      annotations: { [`${HS}/nodePool`]: `${namespace}/default-karpenter` },
    },
    { data: { value: base64(await tenant.userData()) } },
  );
  await management.apply([
    ...WATCHED.map((kind) => openCrd(kind)),
    userData,
    manifest(Components, component),
  ]);

  const conditions = withConditions([], [condition('Available', true), condition('RolloutComplete', true)]);
  await client.patch(Components, component, { status: { version: DEFAULT_VERSION, conditions } }, 'status');
  const status = { kubeConfig: { name: 'admin-kubeconfig', key: 'kubeconfig' } };
  await client.patch(HostedControlPlanes, { namespace, name: tenant.name }, { status }, 'status');
  return userData.metadata;
}

async function environment(
  { management, cloud }: Sandbox,
  tenant: Tenant,
  registry: Registry,
): Promise<Record<string, string>> {
  await tenant.guest.apply([manifest(ServiceAccounts, GUEST_ACCOUNT)]);
  const token = await tenant.guest.token(GUEST_ACCOUNT, { audiences: ['openshift'] });
  const session = await cloud.iam.assumeRole(tenant.roleARN, token);
  const home = scratchFolder('peer');
  const file = (name: string, lines: string[]): string => {
    writeFileSync(join(home, name), lines.join('\n'));
    return join(home, name);
  };
  return {
    HOME: home,
    KUBECONFIG: management.kubeconfig,
    MY_NAMESPACE: tenant.controlPlaneNamespace,
    MY_NAME: 'karpenter-operator',
    SSL_CERT_FILE: file('ca.crt', [registry.ca]),
    AWS_REGION: tenant.settings.region,
    AWS_ENDPOINT_URL: cloud.url,
    AWS_EC2_METADATA_DISABLED: 'true',
    AWS_SHARED_CREDENTIALS_FILE: file('credentials', [
      '[default]',
      `aws_access_key_id = ${session.accessKeyId}`,
      `aws_secret_access_key = ${session.secretAccessKey}`,
      `aws_session_token = ${session.sessionToken}`,
    ]),
    // Go proxies all but loopback, so a request for any other host ends at the stand-in cloud.
    HTTP_PROXY: cloud.url,
    HTTPS_PROXY: cloud.url,
  };
}
