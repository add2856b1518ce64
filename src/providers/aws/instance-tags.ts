// Gives running instances the cluster's current tags. Karpenter tags an instance only when it launches it.
import * as z from 'zod';
import type { MachineTags, TagOutcome } from '../../contracts/cloud.ts';
import { asConditionError } from '../../contracts/condition-error.ts';
import { NODE_POOL_LABEL } from '../../karpenter/claims.ts';
import type { Clock } from '../../util/clock.ts';
import { digest } from '../../util/digest.ts';
import { TokenBucket } from '../../util/token-bucket.ts';
import type { Caller } from './leftovers.ts';
import { clusterTag } from './machine.ts';

/** A guest can change what is due at will, by overriding a tag, and must not use up the account's calls that way. */
const LOOKS = { burst: 20, perSecond: 1 / 30 };
const CLASS_TAG = 'karpenter.k8s.aws/ec2nodeclass';
/** A launch that began before a change can take this long to show in the cloud, with the old tags. */
const SECOND_LOOK_MS = 5 * 60_000;
/** A role that lacks the right may lack it for good, so the retries thin out to this. */
const RETRY_MS = { first: 1000, longest: 15 * 60_000 };
const IDS_PER_CALL = 200;

const TaggedInstances = z.array(
  z.object({
    InstanceId: z.string(),
    Tags: z.array(z.object({ Key: z.string(), Value: z.string().default('') })).default([]),
  }),
);

export class InstanceTags {
  readonly #infraID: string;
  readonly #call: Caller;
  readonly #clock: Clock;
  readonly #looks: TokenBucket;
  #last: (TagOutcome & { wanted: string; since: number }) | undefined;

  constructor(infraID: string, call: Caller, clock: Clock) {
    this.#infraID = infraID;
    this.#call = call;
    this.#clock = clock;
    this.#looks = new TokenBucket(LOOKS, clock);
  }

  /** Asks the cloud when the tags have changed, once more a while later, and again after a failure. */
  async keep(byClass: MachineTags): Promise<TagOutcome> {
    const now = this.#clock.now();
    const wanted = digest([...byClass].sort(([a], [b]) => (a < b ? -1 : 1)));
    const last = this.#last?.wanted === wanted ? this.#last : undefined;
    if (last && now < last.againAt) return last;
    if (!this.#looks.tryTake()) return { ...this.#last, againAt: now + 1000 / LOOKS.perSecond };

    const since = last?.since ?? now;
    try {
      await this.#tag(byClass);
      const secondLookAt = since + SECOND_LOOK_MS;
      this.#last = { wanted, since, againAt: now < secondLookAt ? secondLookAt : Infinity };
    } catch (error) {
      const delayMs = Math.min(RETRY_MS.longest, RETRY_MS.first + (now - since));
      this.#last = { wanted, since, againAt: now + delayMs, problem: asConditionError(error) };
    }
    return this.#last;
  }

  async #tag(byClass: MachineTags): Promise<void> {
    const filters = {
      [`tag:${clusterTag(this.#infraID)}`]: ['owned'],
      'tag-key': [NODE_POOL_LABEL],
      'instance-state-name': ['pending', 'running', 'stopping', 'stopped'],
    };
    const described = await this.#call('ec2:DescribeInstances', (aws, call) =>
      aws.describeInstances(call, filters),
    );
    const instances = TaggedInstances.parse(described).map(({ InstanceId, Tags }) => ({
      id: InstanceId,
      tags: new Map(Tags.map(({ Key, Value }) => [Key, Value])),
    }));
    for (const [className, due] of byClass) {
      const behind = instances
        .filter(({ tags }) => tags.get(CLASS_TAG) === className)
        .filter(({ tags }) => Object.entries(due).some(([key, value]) => tags.get(key) !== value));
      for (let start = 0; start < behind.length; start += IDS_PER_CALL) {
        const ids = behind.slice(start, start + IDS_PER_CALL).map(({ id }) => id);
        await this.#call('ec2:CreateTags', (aws, call) => aws.createTags(call, ids, due));
      }
    }
  }
}
