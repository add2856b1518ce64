import { Autoprovisioner, Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { Policies } from '../../src/api/policy.ts';
import { Cache } from '../../src/kube/runtime/cache.ts';
import type { KubeClient } from '../../src/kube/client/client.ts';
import { WholeObject } from '../../src/kube/objects/metadata.ts';
import { ClusterRoleBindings, ConfigMaps, manifest, Nodes, Pods } from '../../src/kube/objects/resources.ts';
import { resourceOf, ServiceAccounts, type Ref, type Resource } from '../../src/kube/objects/resources.ts';
import { kubeconfigText } from '../../src/sandbox/servers/clients.ts';
import { nodePool, pod } from '../../src/sandbox/stand-ins/demand.ts';
import {
  NodeClaim,
  NodeClaims,
  POOL_LABEL,
  TERMINATION_FINALIZER,
} from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { Pod } from '../../src/sandbox/stand-ins/pods.ts';
import type { ClusterIntent, Source } from './intent.ts';
import { addCluster, type MachineRecord, type Parts, type Place } from './kinds.ts';
import type { PlatformPart, ProviderPart } from './kinds.ts';
import { Permits } from './permits.ts';
import { OWN_NODE, type Kind, type Site, type Stage } from './stage.ts';

/** The tenant's own node class, and the pool that uses it. */
export const OWN_CLASS = 'own';

/** Two, so that their order can be changed. */
const OWN_DISKS = ['/dev/xvda', '/dev/xvdb'].map((deviceName) => ({
  deviceName,
  ebs: { volumeSize: '120Gi' },
}));

/** What an accident that ends a cluster may leave running, provided that a MachinesLeft Event reports it. */
export interface Remains {
  machines: string[];
  /** The operator can see them in the cloud, so the Event must give their ids. */
  mustBeNamed?: boolean;
}

interface OwnObject {
  client: KubeClient;
  resource: Resource;
  metadata: Ref & { uid: string };
}

/** One hosted cluster under test: what its users can do to it, and what they have asked of it. */
export class Subject implements ClusterIntent {
  readonly kind: Kind;
  readonly namespace: string;
  readonly site: Site;
  readonly platform: PlatformPart;
  readonly provider: ProviderPart;
  readonly permits = new Permits();
  readonly management: KubeClient;
  readonly guest: KubeClient;
  /** The tenant's objects, which must outlast all that the operator does. */
  readonly ownObjects: OwnObject[] = [];
  /** The names of the CSRs that nothing supports. */
  readonly forgeries = new Set<string>();
  /** The marks of the latest real changes: of the platform's, and of the tenant's own class. */
  readonly marks: { nodes?: string; ownClass?: string } = {};
  isCanary = false;
  override: Source = {};
  isPaused = false;
  /** When its deletion was asked for. */
  deletedAt: number | undefined;
  /** Set if an accident ends it. Its object may then go before its machines do. */
  remains: Remains | undefined;
  /** Its only node that is not Karpenter's has a NoSchedule taint, so a drain must wait. */
  isOwnNodeTainted = false;
  /** The times that its tenant has written into our annotation as a token's expiry. */
  readonly forgedExpiries = new Set<number>();
  /** A "false" with Drain wins only because a stronger policy was deleted or a backup restored, which is no order. */
  isUncovered = false;
  /** Its override orders a drain that nothing has ever overruled. */
  mustDrain = false;
  wasEnforced = false;
  /** No more of its machines than this may be nodes. */
  nodeLimit = Infinity;
  /** The claims that had a machine before it got a limit. Undefined if it has never had one. */
  claimsBeforeLimit: Set<string> | undefined;
  /** The machines that were current when its maintenance window closed. */
  readonly heldByWindow = new Set<string>();
  karpenterVersion = 'v1';
  hasSettings = true;
  readonly #claimsByProviderID = new Map<string, string>();
  readonly #admittedClaims = new Set<string>();
  #claims: Cache<NodeClaim> | undefined;
  #serial = 0;
  #uid: string | undefined;

  private constructor(stage: Stage, { kind, site }: Place, { platform, provider }: Parts) {
    this.kind = kind;
    this.namespace = platform.ref.namespace;
    this.site = site;
    this.platform = platform;
    this.provider = provider;
    this.management = stage.management.cluster.client;
    this.guest = this.site.cluster.client;
  }

  static async add(stage: Stage, place: Place): Promise<Subject> {
    const subject = new Subject(stage, place, await addCluster(stage, place));
    subject.#uid = await subject.#currentUid();
    const publish = await subject.replaceAdmin();
    await publish();
    await subject.writeSettings();
    return subject;
  }

  get claims(): NodeClaim[] {
    return this.#claims?.values() ?? [];
  }

  get karpenterImage(): string {
    return `${this.provider.imageRepository}:${this.karpenterVersion}`;
  }

  get settingsPolicy(): { name: string } {
    return { name: `${this.namespace}-settings` };
  }

  nextSerial(): number {
    return (this.#serial += 1);
  }

  /** Takes the rights of the guest's admin away. Resolves to what publishes the kubeconfig of a new one. */
  async replaceAdmin(): Promise<() => Promise<unknown>> {
    const { cluster, proxy } = this.site;
    const account = { namespace: 'kube-system', name: `admin-${this.namespace}-${this.nextSerial()}` };
    const roleRef = { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name: 'cluster-admin' };
    const subjects = [{ kind: ServiceAccounts.kind, ...account }];
    await cluster.apply([
      manifest(ServiceAccounts, account),
      manifest(ClusterRoleBindings, { name: 'admin' }, { roleRef, subjects }),
    ]);
    const access = { ...(await cluster.accessAs(account)), server: proxy.relay.url };
    return () => this.platform.publishKubeconfig(kubeconfigText(access));
  }

  /** The policy with its provider's settings, which has no opinion on the gate. */
  async writeSettings(): Promise<void> {
    if (!this.hasSettings) return;
    const karpenter = { image: this.karpenterImage };
    const spec = { namespaces: [this.namespace], ...this.provider.settings, karpenter };
    await this.management.apply(manifest(Policies, this.settingsPolicy, { spec }));
  }

  async upgradeKarpenter(version = `v${this.nextSerial()}`): Promise<void> {
    this.karpenterVersion = version;
    await this.writeSettings();
  }

  /** Call once Karpenter's CRDs are in. */
  async moveIn(onClaim: (claim: NodeClaim) => void): Promise<void> {
    const { nodeClasses, marksDrift } = this.provider;
    const objects = [
      manifest(ConfigMaps, { namespace: 'kube-system', name: 'karpenter-notes' }),
      nodePool({ nodeClasses }),
      nodePool({ nodeClasses, name: OWN_CLASS, nodeClass: marksDrift ? OWN_CLASS : 'default' }),
    ];
    await this.site.cluster.apply(objects);
    const spec = { blockDeviceMappings: OWN_DISKS };
    if (marksDrift) await this.guest.create(manifest(nodeClasses, { name: OWN_CLASS }, { spec }));

    for (const object of objects) await this.#own(this.guest, resourceOf(object), object.metadata);
    await this.#own(this.guest, Nodes, { name: OWN_NODE });
    await this.#own(this.guest, nodeClasses, { name: marksDrift ? OWN_CLASS : 'default' });
    for (const [resource, ref] of this.platform.ownObjects) await this.#own(this.management, resource, ref);

    this.#claims = new Cache(this.guest, {
      resource: NodeClaims,
      schema: NodeClaim,
      onChange: (claim) => {
        if (claim?.metadata.finalizers.includes(TERMINATION_FINALIZER))
          this.#admittedClaims.add(claim.metadata.name);
        if (!claim?.status.providerID) return;
        this.#claimsByProviderID.set(claim.status.providerID, claim.metadata.name);
        onClaim(claim);
      },
    });
  }

  stopWatching(): void {
    this.#claims?.stop();
  }

  /** The name of the claim that has ever named this machine. */
  claimOf({ id }: MachineRecord): string | undefined {
    return [...this.#claimsByProviderID].find(([providerID]) => providerID.includes(id))?.[1];
  }

  /** Whether the claim has ever had the finalizer that Karpenter adds before it launches. */
  wasAdmitted(claim: string): boolean {
    return this.#admittedClaims.has(claim);
  }

  /** Karpenter's machines that have not ended. */
  running(): MachineRecord[] {
    return this.provider.machines().filter(({ isKarpenters, isEnded }) => isKarpenters && !isEnded);
  }

  /** Whether the machine was launched before a real change that applies to it. */
  isOutdated({ content }: MachineRecord): boolean {
    const { nodes, ownClass } = this.marks;
    const marks = [nodes, content.includes(`"${POOL_LABEL}":"${OWN_CLASS}"`) ? ownClass : undefined];
    return marks.some((mark) => mark !== undefined && !content.includes(mark));
  }

  /** A pod that needs a node of its own. Resolves to its name. */
  async addPod(pool: string): Promise<string> {
    const name = `pod-${this.nextSerial()}`;
    await this.guest.create(pod(name, { nodeSelector: { [POOL_LABEL]: pool } }));
    return name;
  }

  /** Adds pods until one needs a new node, since nodes that have lost their pod are filled first. */
  async demandNode(): Promise<void> {
    const spare = this.running().length - (await this.pods()).length;
    for (let added = 0; added <= spare; added += 1) await this.addPod('default');
  }

  pods(): Promise<Pod[]> {
    return this.guest.list(Pods, Pod);
  }

  async deleteClaim(name: string, cause: string): Promise<void> {
    this.permits.claims.set(name, cause);
    await this.guest.delete(NodeClaims, { name });
  }

  provisioner(): Promise<Autoprovisioner | undefined> {
    return this.management.get(Autoprovisioners, this.platform.ref, Autoprovisioner);
  }

  /** A later cluster of the same name does not count. */
  async exists(): Promise<boolean> {
    return (await this.#currentUid()) === this.#uid;
  }

  async #currentUid(): Promise<string | undefined> {
    return (await this.management.get(this.platform.resource, this.platform.ref, WholeObject))?.metadata.uid;
  }

  async #own(client: KubeClient, resource: Resource, ref: Ref): Promise<void> {
    const object = await client.get(resource, ref, WholeObject);
    if (!object) throw new Error(`${resource.kind} ${ref.name} is missing from the start`);
    this.ownObjects.push({ client, resource, metadata: object.metadata });
  }
}
