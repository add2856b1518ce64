// What goes wrong.
import * as z from 'zod';
import { GUEST_ACCOUNT } from '../../src/api/names.ts';
import { Identified } from '../../src/kube/objects/metadata.ts';
import { ClusterRoleBindings, ServiceAccounts } from '../../src/kube/objects/resources.ts';
import { OPERATOR_ACCOUNT } from '../../src/sandbox/servers/operator.ts';
import type { Rule } from './proxy.ts';
import type { Site } from './stage.ts';
import { allowTime, type StepContext, type StepType, type Undo } from './step.ts';
import { OUTAGES } from './unleash.ts';
import type { World } from './world.ts';

export const LATE_BY_MS = 8000;
const DRAIN = 'drain ordered, then withdrawn';
const MANAGEMENT_WATCHES = ['autoprovisionpolicies', 'autoprovisioners', 'deployments', 'secrets'];
const GUEST_WATCHES = ['nodeclaims', 'ec2nodeclasses', 'nodes', 'certificatesigningrequests'];
const EtcdHeader = z.object({ header: z.object({ revision: z.string() }) });

/** Steps that ran while it starts would test nothing. */
export async function restartOperator(world: World): Promise<void> {
  const { operator, fleet } = world;
  await operator.start(fleet);
  await allowTime(20_000, () => operator.hasSpoken);
  await allowTime(2000, () => operator.isLeading);
  world.faultsEndAt = Math.max(world.faultsEndAt, Date.now());
}

/** Kills the operator, makes a change that it does not see happen, and starts it again. */
export async function whileOperatorIsDown(world: World, change?: () => Promise<unknown>): Promise<void> {
  await world.operator.end('SIGKILL');
  await change?.();
  await world.operator.expireLease();
  await restartOperator(world);
}

/** A fault of the management cluster, or of the subject's guest. */
function atSite(
  weight: number,
  run: (site: Site, context: StepContext) => ReturnType<StepType['run']>,
): StepType {
  return {
    weight,
    run(context) {
      const site = context.dice.chance(45) ? context.world.stage.management : context.subject.site;
      context.say(site.cluster.name);
      return run(site, context);
    },
  };
}

function byRule(weight: number, ruleOf: (nth: number) => Rule): StepType {
  return atSite(weight, ({ proxy }, { dice, say }) => {
    const nth = dice.pick([1, 2, 3]);
    say(`one in ${nth}`);
    return proxy.impose(ruleOf(nth));
  });
}

function silence(site: Site, { world, subject, reserve }: StepContext, how: 'cut' | 'strand'): Undo | false {
  const { relay } = site.proxy;
  if (!reserve(`${site.cluster.name} route`)) return false;
  const since = Date.now();
  relay[how]();
  return () => {
    const tookEffect = relay.isHolding();
    const checker = world.checkers.get(subject);
    if (checker && site === subject.site) checker.silentMs += Date.now() - since;
    relay.mend();
    return tookEffect;
  };
}

async function compact(etcd: string): Promise<void> {
  const post = async (path: string, body: object): Promise<unknown> =>
    (await fetch(`${etcd}/v3/${path}`, { method: 'POST', body: JSON.stringify(body) })).json();
  const { revision } = EtcdHeader.parse(await post('maintenance/status', {})).header;
  await post('kv/compaction', { revision });
}

export const FAULTS: Record<string, StepType> = {
  SIGKILL: {
    weight: 4,
    async run({ world, dice, say, reserve }) {
      if (!reserve('operator')) return false;
      const waitsForLease = dice.chance(10);
      if (waitsForLease) say('and its Lease runs out by itself');
      await world.operator.end('SIGKILL');
      return async () => {
        if (!waitsForLease) await world.operator.expireLease();
        await restartOperator(world);
        if (waitsForLease) await allowTime(16_000, () => world.operator.isLeading);
        return true;
      };
    },
  },
  'Lease lost': {
    weight: 3,
    async run({ world: { operator }, reserve }) {
      if (!reserve('Lease')) return false;
      const wasLeading = operator.isLeading;
      await operator.takeLease();
      return async () => {
        const tookEffect = wasLeading && !operator.isLeading;
        await operator.giveLeaseBack();
        return tookEffect;
      };
    },
  },
  'API server restart': atSite(2, async ({ cluster }) => {
    await cluster.stop();
    await cluster.start();
    return true;
  }),
  'compaction and 410': atSite(4, async ({ proxy }, { world }) => {
    const before = proxy.answers.gone;
    await compact(world.stage.sandbox.etcd.url);
    proxy.outdateWatches();
    return () => proxy.answers.gone > before;
  }),
  'silence, then delivery': atSite(5, (site, context) => silence(site, context, 'cut')),
  'silence for good': atSite(1, (site, context) => silence(site, context, 'strand')),
  'one watch falls behind': atSite(10, (site, { subject, dice, say }) => {
    const { marksDrift } = subject.provider;
    const ofGuest = GUEST_WATCHES.filter((resource) => marksDrift || resource !== 'ec2nodeclasses');
    const resource = dice.pick(
      site === subject.site ? ofGuest : [...MANAGEMENT_WATCHES, ...subject.platform.watched],
    );
    say(resource);
    return site.proxy.impose({ kind: 'lag', resource });
  }),
  'HTTP 429': byRule(5, (nth) => ({ kind: 'refuse', code: 429, nth })),
  'HTTP 500': byRule(5, (nth) => ({ kind: 'refuse', code: 500, nth })),
  'HTTP 500 after the write': byRule(6, (nth) => ({ kind: 'lose-answer', nth })),
  conflicts: {
    ...byRule(5, (nth) => ({ kind: 'refuse', code: 409, nth })),
    followedBy: ['token rotation', 'gate: override', 'upgrade of Karpenter'],
  },
  'HTTP 401': byRule(2, (nth) => ({ kind: 'refuse', code: 401, nth })),
  "revoked: the operator's rights": {
    weight: 2,
    async run({ world, reserve }) {
      if (!reserve("operator's rights")) return false;
      const { cluster, proxy } = world.stage.management;
      const before = proxy.answers.denied;
      const bind = (subjects: object[]): Promise<unknown> =>
        cluster.client.patch(ClusterRoleBindings, { name: OPERATOR_ACCOUNT.name }, { subjects });
      await bind([]);
      return async () => {
        await bind([{ kind: ServiceAccounts.kind, ...OPERATOR_ACCOUNT }]);
        return proxy.answers.denied > before;
      };
    },
  },
  "revoked: a guest's kubeconfig": {
    weight: 3,
    async run({ subject, reserve }) {
      if (subject.deletedAt !== undefined || !reserve(`${subject.kind} admin`)) return false;
      const { answers } = subject.site.proxy;
      const before = answers.denied;
      const publish = await subject.replaceAdmin();
      return async () => {
        if (await subject.exists()) await publish();
        return answers.denied > before;
      };
    },
  },
  "revoked: Karpenter's tokens": {
    weight: 2,
    async run({ subject: { guest } }) {
      const account = await guest.get(ServiceAccounts, GUEST_ACCOUNT, Identified);
      await guest.delete(ServiceAccounts, GUEST_ACCOUNT);
      return account !== undefined;
    },
  },
  'revoked: the cloud role': {
    followedBy: ['launch', DRAIN],
    weight: 4,
    run({ world: { operator }, subject, reserve }) {
      const restore = reserve(`${subject.kind} role`) && subject.provider.revokeCredentials?.();
      if (!restore) return false;
      const from = operator.log.length;
      return () => {
        restore();
        return operator.log.includes('CloudCallFailed', from);
      };
    },
  },
  'cloud throttling': {
    followedBy: ['launch', DRAIN],
    weight: 5,
    run({ world, reserve }) {
      if (!reserve('throttling')) return false;
      const { cloud } = world.stage.sandbox;
      const before = cloud.calls.length;
      const failure = { code: 'RequestLimitExceeded', message: 'Request limit exceeded.', status: 503 };
      cloud.fail('DescribeInstances', failure);
      cloud.fail('TerminateInstances', failure);
      cloud.fail('AssumeRoleWithWebIdentity', { code: 'Throttling', message: 'Rate exceeded', status: 400 });
      return () => {
        cloud.recover();
        return cloud.calls.length > before;
      };
    },
  },
  'cloud paging': {
    followedBy: ['suspend by policy', DRAIN],
    weight: 4,
    run({ world, reserve }) {
      if (!reserve('paging')) return false;
      const { cloud } = world.stage.sandbox;
      const { pageSize, calls } = cloud;
      const before = calls.length;
      cloud.pageSize = 1;
      return () => {
        cloud.pageSize = pageSize;
        return calls.slice(before).some(({ parameters }) => 'NextToken' in parameters);
      };
    },
  },
  'instances appear late': {
    followedBy: ['launch'],
    weight: 5,
    run({ world, reserve }) {
      if (!reserve('visibility')) return false;
      const { cloud } = world.stage.sandbox;
      const before = cloud.instances.size;
      cloud.visibilityDelayMs = LATE_BY_MS;
      return () => {
        cloud.visibilityDelayMs = 0;
        return cloud.instances.size > before;
      };
    },
  },
  'Unleash down': {
    weight: 4,
    run({ world, dice, say, reserve }) {
      if (!reserve('Unleash')) return false;
      const { unleash } = world.stage;
      const before = unleash.failedPolls;
      unleash.outage = dice.pick(OUTAGES);
      say(unleash.outage);
      return () => {
        unleash.outage = undefined;
        return unleash.failedPolls > before;
      };
    },
  },
};
