// All that differs between the platforms and providers.
import { Namespaces, Secrets, type Ref, type Resource } from '../../src/kube/objects/resources.ts';
import type { Cluster } from '../../src/sandbox/servers/cluster.ts';
import { identityOf } from '../../src/sandbox/stand-ins/aws/instances.ts';
import type { Vm } from '../../src/sandbox/stand-ins/azure/arm.ts';
import { AksNodeClasses } from '../../src/sandbox/stand-ins/azure/karpenter.ts';
import { Clusters, MachinePools, Templates } from '../../src/sandbox/stand-ins/cluster-api/api.ts';
import { TEMPLATE, type ClusterApiTenant } from '../../src/sandbox/stand-ins/cluster-api/cluster-api.ts';
import { BOOTSTRAPPER } from '../../src/sandbox/stand-ins/csr.ts';
import {
  HostedClusters,
  HostedControlPlanes,
  HostedNodePools,
} from '../../src/sandbox/stand-ins/hypershift/api.ts';
import { roleARN } from '../../src/sandbox/stand-ins/hypershift/cluster-objects.ts';
import { NodeClasses, POOL_LABEL } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { UNBOUNDED_REPOSITORY } from '../../src/sandbox/stand-ins/unbounded/karpenter.ts';
import { MachineClasses } from '../../src/sandbox/stand-ins/unbounded/machine-ops.ts';
import { bearerToken } from '../../src/bootstrap/token.ts';
import { digest } from '../../src/util/digest.ts';
import { base64 } from '../../src/util/schemas.ts';
import { ClusterAdmin } from '../support/cluster-api.ts';
import type { Kind, Site, Stage } from './stage.ts';
import { BOOTSTRAP_TOKEN_TYPE, BootstrapTokenSecret, kubeadmToken, ShimTokenSecret } from './tokens.ts';
import type { TokenSource } from './tokens.ts';

/** The cloud's own record of a machine. */
export interface MachineRecord {
  /** A part of its provider id. */
  id: string;
  nodeName: string;
  /** Its DNS names and addresses. */
  names: string[];
  launchedAt: number;
  isEnded: boolean;
  /** False for a machine of the cluster that Karpenter did not launch. */
  isKarpenters: boolean;
  /** Its image, tags and userdata, as text to search for the marks of changes. */
  content: string;
  /** What it was launched with. Absent where a host joins without userdata. */
  boot?: { userData: string; hasOurImage: boolean };
}

export interface PlatformPart {
  resource: Resource;
  ref: { namespace: string; name: string };
  infraID: string;
  controlPlaneNamespace: string;
  /** Where the operator keeps its record. */
  recordHolder: [Resource, Ref];
  /** Where it keeps its finalizer. */
  finalizerHolder: [Resource, Ref];
  /** The owner's objects on the management cluster. */
  ownObjects: [Resource, Ref][];
  bootstrapper: { user: string; groups: string[] };
  /** The kinds whose watches tell the operator of this platform. */
  watched: string[];
  publishKubeconfig(text: string): Promise<unknown>;
  setPaused(paused: boolean): Promise<unknown>;
  rotateTokens(): Promise<unknown>;
  /** Lets so much time pass that no token which was issued until now still works. */
  killTokens(): Promise<unknown>;
  /** The Secrets that hold the tokens which work. */
  tokenSource: TokenSource;
  /** The token that a machine would join with. */
  tokenIn(userData: string): Promise<string | undefined>;
  /** A real change of what nodes boot. Resolves to the mark that machines carry from then on. */
  upgradeNodes(serial: number): Promise<string>;
  /** The userdata that a class must hold, where the platform tells it. */
  currentUserData?(): Promise<string>;
}

export interface ProviderPart {
  settings: object;
  imageRepository: string;
  nodeClasses: Resource;
  /** Whether its stand-in Karpenter marks drift. */
  marksDrift: boolean;
  /** Every machine that the cluster has or has had. */
  machines(): MachineRecord[];
  endMachine(id: string): void;
  /** Returns what gives the credentials back. */
  revokeCredentials?(): () => void;
}

export interface Parts {
  platform: PlatformPart;
  provider: ProviderPart;
}

/** Where a cluster is. It is named after its kind, whichever guest it has. */
export interface Place {
  kind: Kind;
  namespace: string;
  site: Site;
}

interface AwsCluster {
  infraID: string;
  settings: object;
  /** The images that its platform or its settings have ever named. */
  images: Set<string>;
}

const KARPENTER_REPOSITORY = 'images.example/karpenter';

export async function addCluster(stage: Stage, place: Place): Promise<Parts> {
  const { kind, namespace, site } = place;
  if (kind === 'hypershift') return addHostedCluster(stage, place);
  // The sandbox names a Cluster after its guest, and reads only the guest's public fields.
  const guest = Object.create(site.cluster, { name: { value: kind } }) as Cluster;
  const tenant = await stage.clusterApi.add(guest, { namespace, keepGuest: true });
  const platform = clusterApiPart(stage, tenant);
  if (kind === 'azure') return { platform, provider: azurePart(stage, tenant) };
  if (kind === 'unbounded') return { platform, provider: unboundedPart(stage) };
  const settings = { provider: 'aws', aws: tenant.aws, clusterAPI: { template: TEMPLATE } };
  const images = new Set([stage.sandbox.cloud.image('kubeadm', 'amd64')]);
  return { platform, provider: awsPart(stage, place, { infraID: tenant.infraID, settings, images }) };
}

async function addHostedCluster(stage: Stage, place: Place): Promise<Parts> {
  const { sandbox } = stage;
  const { kind: name, namespace, site } = place;
  const infraID = `${name}-${digest([namespace, site.cluster.name], 5)}`;
  const tenant = await sandbox.addHostedCluster({ name, namespace, infraID, guest: site.cluster });
  const { ref, controlPlaneNamespace } = tenant;
  const controlPlane: [Resource, Ref] = [HostedControlPlanes, { namespace: controlPlaneNamespace, name }];
  const accounts = 'system:serviceaccounts';
  const images = new Set([sandbox.cloud.image(tenant.settings.version, 'amd64')]);
  const platform: PlatformPart = {
    resource: HostedClusters,
    ref,
    infraID,
    controlPlaneNamespace,
    recordHolder: controlPlane,
    finalizerHolder: controlPlane,
    ownObjects: [[HostedNodePools, { namespace, name: `${name}-workers` }]],
    bootstrapper: {
      user: `system:serviceaccount:${BOOTSTRAPPER.namespace}:${BOOTSTRAPPER.name}`,
      groups: [accounts, `${accounts}:${BOOTSTRAPPER.namespace}`],
    },
    watched: ['hostedclusters', 'hostedcontrolplanes', 'nodepools', 'machinedeployments'],
    publishKubeconfig: (text) =>
      sandbox.management.client.patch(
        Secrets,
        { namespace: controlPlaneNamespace, name: 'admin-kubeconfig' },
        { data: { kubeconfig: base64(text) } },
      ),
    setPaused: (paused) => tenant.patch({ spec: { pausedUntil: paused ? 'true' : null } }),
    rotateTokens: () => tenant.rotateTokens(),
    // A token survives one rotation.
    killTokens: () => tenant.rotateTokens().then(() => tenant.rotateTokens()),
    tokenSource: {
      client: sandbox.management.client,
      namespace: controlPlaneNamespace,
      schema: ShimTokenSecret,
    },
    tokenIn: (userData) => Promise.resolve(bearerToken(userData)),
    async upgradeNodes(serial) {
      const version = `4.21.${serial}`;
      const image = sandbox.cloud.image(version, 'amd64');
      images.add(image);
      await tenant.startUpgrade(version);
      await tenant.completeUpgrade();
      return image;
    },
    currentUserData: () => tenant.userData(`${name}-autoprovision`),
  };
  const settings = { aws: { roleARN: tenant.roleARN } };
  return { platform, provider: awsPart(stage, place, { infraID, settings, images }) };
}

function clusterApiPart({ sandbox }: Stage, tenant: ClusterApiTenant): PlatformPart {
  const { ref, infraID, controlPlaneNamespace } = tenant;
  const admin = new ClusterAdmin(sandbox, tenant);
  const named = (suffix: string): Ref => ({ ...ref, name: `${ref.name}-${suffix}` });
  return {
    resource: Clusters,
    ref,
    infraID,
    controlPlaneNamespace,
    recordHolder: [Namespaces, { name: controlPlaneNamespace }],
    finalizerHolder: [MachinePools, named('autoprovision')],
    ownObjects: [
      [Templates, named('workers')],
      [Secrets, named('ca')],
    ],
    bootstrapper: {
      user: 'system:bootstrap:abcdef',
      groups: ['system:bootstrappers', 'system:bootstrappers:autoprovision'],
    },
    watched: ['clusters', 'namespaces', 'machinepools', 'kubeadmconfigtemplates'],
    publishKubeconfig: (text) =>
      sandbox.management.client.patch(Secrets, named('kubeconfig'), { data: { value: base64(text) } }),
    setPaused: (paused) => admin.patchCluster({ paused }),
    rotateTokens: () => admin.ageTokens(5 * 3600_000),
    killTokens: () => admin.ageTokens(0),
    tokenSource: {
      client: tenant.guest.client,
      namespace: 'kube-system',
      fieldSelector: BOOTSTRAP_TOKEN_TYPE,
      schema: BootstrapTokenSecret,
    },
    tokenIn: kubeadmToken,
    async upgradeNodes(serial) {
      const content = `edition-${serial}-of-the-template`;
      await admin.patchTemplate({ files: [{ path: '/etc/edition', content }] });
      return content;
    },
  };
}

function awsPart(
  { sandbox }: Stage,
  { kind, site }: Place,
  { infraID, settings, images }: AwsCluster,
): ProviderPart {
  const { cloud } = sandbox;
  const clusterTag = `kubernetes.io/cluster/${infraID}`;
  const role = roleARN(infraID, 'karpenter');
  const audience = kind === 'hypershift' ? 'openshift' : 'sts.amazonaws.com';
  cloud.launch({ tags: { [clusterTag]: 'owned' } });
  return {
    settings,
    imageRepository: KARPENTER_REPOSITORY,
    nodeClasses: NodeClasses,
    marksDrift: true,
    machines: () =>
      [...cloud.instances.values()]
        .filter(({ tags }) => clusterTag in tags)
        .map((instance) => ({
          id: instance.id,
          nodeName: instance.privateDnsName,
          names: identityOf(instance).addresses.map(({ address }) => address),
          launchedAt: instance.launchTime.getTime(),
          isEnded: instance.state !== 'running',
          isKarpenters: POOL_LABEL in instance.tags,
          content: [instance.imageId, JSON.stringify(instance.tags), instance.userData].join(),
          boot: { userData: instance.userData ?? '', hasOurImage: images.has(instance.imageId) },
        })),
    endMachine: (id) => cloud.terminate(id),
    revokeCredentials() {
      cloud.iam.deleteRole(role);
      return () => cloud.iam.trust(role, { ...site.cluster.issuer, audience });
    },
  };
}

function azurePart({ azure }: Stage, tenant: ClusterApiTenant): ProviderPart {
  const { group, settings } = azure.addAccount(tenant);
  const { arm } = azure;
  const { clientID = '' } = settings;
  const vms = new Set<Vm>([arm.launch(group, 'aks-own-vm', {})]);
  return {
    settings: { provider: 'azure', azure: settings, clusterAPI: { template: TEMPLATE } },
    imageRepository: KARPENTER_REPOSITORY,
    nodeClasses: AksNodeClasses,
    marksDrift: false,
    machines() {
      for (const vm of group.vms.values()) vms.add(vm);
      return [...vms].map(({ name, address, createdAt, state, tags, customData = '' }) => ({
        id: name,
        nodeName: name,
        names: [name, address],
        launchedAt: createdAt.getTime(),
        isEnded: state === 'Deleting',
        isKarpenters: 'karpenter.sh_nodepool' in tags,
        content: customData,
        // The stand-in's VMs have no image.
        boot: { userData: customData, hasOurImage: true },
      }));
    },
    endMachine(id) {
      const vm = group.vms.get(id);
      if (vm) arm.delete(group, vm);
    },
    revokeCredentials() {
      group.clients.delete(clientID);
      return () => group.clients.add(clientID);
    },
  };
}

function unboundedPart({ machineOps: { hosts } }: Stage): ProviderPart {
  const firstSeenAt = new Map<string, number>();
  hosts.clear();
  return {
    settings: { provider: 'unbounded' },
    imageRepository: UNBOUNDED_REPOSITORY,
    nodeClasses: MachineClasses,
    marksDrift: false,
    machines() {
      const held = [...hosts.values()];
      for (const name of held) if (!firstSeenAt.has(name)) firstSeenAt.set(name, Date.now());
      return [...firstSeenAt].map(([name, launchedAt]) => ({
        id: name.replace('host-', ''),
        nodeName: name,
        names: [name],
        launchedAt,
        isEnded: !held.includes(name),
        isKarpenters: true,
        content: '',
      }));
    },
    endMachine(id) {
      throw new Error(`host ${id} has no claim, though its allocation is named after one`);
    },
  };
}
