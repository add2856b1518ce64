// Deletes the launch templates and instance profiles that Karpenter created for one cluster.
import * as z from 'zod';
import { NODE_POOL_LABEL } from '../../karpenter/claims.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { forEachDespiteErrors } from '../base-cloud.ts';
import type { Ec2Target } from './cloud.ts';
import type { IamCalls } from './iam/calls.ts';
import { clusterTag } from './machine.ts';
import { NodeClassResource } from './nodeclass/node-class.ts';
import type { AwsSdk, SignedCall } from './sdk.ts';

export type Send<T> = (aws: AwsSdk, call: SignedCall) => Promise<T>;
/** Makes one call with the cluster's role. A failure is ConditionError. */
export type Caller = <T>(action: string, send: Send<T>) => Promise<T>;

const TEMPLATE_PREFIX = 'karpenter.k8s.aws/';
const NODE_CLASS_TAG = 'karpenter.k8s.aws/ec2nodeclass';
const CLUSTER_NAME_TAG = 'eks:eks-cluster-name';
/** A guest can suggest profile names, and checking each costs a call, so their number is capped. */
const MAX_KNOWN_PROFILES = 200;
/** These errors mean that someone else deleted the object first, or that a listing still showed it. */
const GONE = ['InvalidLaunchTemplateId.NotFound', 'NoSuchEntityException'];

const Tags = z
  .array(z.object({ Key: z.string(), Value: z.string().default('') }))
  .default([])
  .transform((tags) => new Map(tags.map(({ Key, Value }) => [Key, Value])));
const Template = z.object({ LaunchTemplateId: z.string(), LaunchTemplateName: z.string(), Tags });
const Profile = z.object({
  InstanceProfileName: z.string(),
  Path: z.string(),
  Roles: z.array(z.object({ RoleName: z.string() })).default([]),
  Tags,
});
const InstanceWithProfile = z.object({ IamInstanceProfile: z.object({ Arn: z.string() }) });
const ClassWithProfile = z.object({ status: z.object({ instanceProfile: z.string().max(128) }) });
const Answered = z.object({ $metadata: z.object({ httpStatusCode: z.number() }) });

export class Leftovers {
  /** Undefined while the guest cannot be reached. */
  #guest: KubeClient | undefined;
  readonly #target: Ec2Target;
  readonly #call: Caller;
  /** The path under which Karpenter creates this cluster's profiles. IAM is global, so it includes the region. */
  readonly #profilePath: string;
  /** Names of profiles that may be Karpenter's, for a role that cannot list them. */
  readonly #knownProfiles = new Set<string>();

  constructor(target: Ec2Target, call: Caller) {
    this.#target = target;
    this.#call = call;
    this.#profilePath = `/karpenter/${target.region}/${target.infraID}/`;
  }

  useGuest(client: KubeClient | undefined): void {
    this.#guest = client;
  }

  /** Remembers the profile of an instance that EC2 described, since the guest may be dead when we need its name. */
  noteInstance(described: unknown): void {
    if (!this.#target.isolatedVPC) return;
    const arn = InstanceWithProfile.safeParse(described).data?.IamInstanceProfile.Arn;
    if (arn?.includes(this.#profilePath)) this.#noteProfile(arn.slice(arn.lastIndexOf('/') + 1));
  }

  async remove(): Promise<void> {
    const kinds = [() => this.#removeTemplates(), () => this.#removeProfiles()];
    await forEachDespiteErrors(kinds, (remove) => remove());
  }

  async #removeTemplates(): Promise<void> {
    const { infraID } = this.#target;
    const filters = { [`tag:${clusterTag(infraID)}`]: ['owned'], [`tag:${CLUSTER_NAME_TAG}`]: [infraID] };
    const templates = await this.#call('ec2:DescribeLaunchTemplates', async (aws, call) =>
      z.array(Template).parse(await aws.describeLaunchTemplates(call, filters)),
    );
    const owned = templates.filter(
      ({ LaunchTemplateName, Tags }) =>
        LaunchTemplateName.startsWith(TEMPLATE_PREFIX) && Tags.has(NODE_POOL_LABEL) && this.#isOwned(Tags),
    );
    await forEachDespiteErrors(owned, ({ LaunchTemplateId }) =>
      this.#unlessGone('ec2:DeleteLaunchTemplate', (aws, call) =>
        aws.deleteLaunchTemplate(call, LaunchTemplateId),
      ),
    );
  }

  async #removeProfiles(): Promise<void> {
    const names = (await this.#listProfiles()) ?? (await this.#recallProfiles());
    await forEachDespiteErrors(names, (name) => this.#removeProfile(name));
  }

  /** Undefined in an isolated VPC, if the role may not list profiles or IAM cannot be reached. */
  #listProfiles(): Promise<string[] | undefined> {
    return this.#call('iam:ListInstanceProfiles', async (aws, call) => {
      try {
        const listed = await (await aws.iam(call)).listProfiles(this.#profilePath);
        return listed.map((profile) => Profile.parse(profile).InstanceProfileName);
      } catch (error) {
        if (this.#target.isolatedVPC && !call.signal.aborted && isRefusedOrUnanswered(error))
          return undefined;
        throw error;
      }
    });
  }

  /** Karpenter gives a profile a random name, which shows only on its instances and in its class's status. */
  async #recallProfiles(): Promise<string[]> {
    const noteClass = (nodeClass: unknown): void =>
      this.#noteProfile(ClassWithProfile.safeParse(nodeClass).data?.status.instanceProfile ?? '');
    // An unreachable guest must not delay its own deletion.
    await this.#guest?.listEach(NodeClassResource, {}, noteClass).catch(() => undefined);
    return [...this.#knownProfiles];
  }

  #noteProfile(name: string): void {
    const prefix = `${this.#target.infraID}_`;
    const isKarpenters = name.startsWith(prefix) && /^\d{1,20}$/.test(name.slice(prefix.length));
    if (isKarpenters && this.#knownProfiles.size < MAX_KNOWN_PROFILES) this.#knownProfiles.add(name);
  }

  async #removeProfile(name: string): Promise<void> {
    // A listing has no tags, and a guest may name any profile. Only IAM's own record says whose it is.
    const profile = await this.#callIam('iam:GetInstanceProfile', async (iam) =>
      Profile.parse(await iam.getProfile(name)),
    );
    if (profile?.Path.startsWith(this.#profilePath) && this.#isOwned(profile.Tags)) {
      for (const { RoleName } of profile.Roles) {
        await this.#callIam('iam:RemoveRoleFromInstanceProfile', (iam) => iam.removeRole(name, RoleName));
      }
      await this.#callIam('iam:DeleteInstanceProfile', (iam) => iam.deleteProfile(name));
    }
    this.#knownProfiles.delete(name);
  }

  /** Objects that an admin or the platform creates can have the cluster's tag too, but not a node class's tag. */
  #isOwned(tags: Map<string, string>): boolean {
    const { infraID } = this.#target;
    return (
      tags.get(clusterTag(infraID)) === 'owned' &&
      tags.get(CLUSTER_NAME_TAG) === infraID &&
      tags.has(NODE_CLASS_TAG)
    );
  }

  #callIam<T>(action: string, send: (iam: IamCalls) => Promise<T>): Promise<T | undefined> {
    return this.#unlessGone(action, async (aws, call) => send(await aws.iam(call)));
  }

  #unlessGone<T>(action: string, send: Send<T>): Promise<T | undefined> {
    return this.#call(action, (aws, call) =>
      send(aws, call).catch((error: unknown) => {
        if (error instanceof Error && GONE.includes(error.name)) return undefined;
        throw error;
      }),
    );
  }
}

/** False for throttling and for IAM's own faults, since a later attempt may succeed. */
function isRefusedOrUnanswered(error: unknown): boolean {
  const status = Answered.safeParse(error).data?.$metadata.httpStatusCode;
  return status === undefined || status === 403;
}
