import { randomUUID } from 'node:crypto';
import { expect, vi } from 'vitest';
import * as z from 'zod';
import { Autoprovisioners } from '../../../src/api/autoprovisioner.ts';
import { ANNOTATIONS } from '../../../src/api/names.ts';
import { findCondition, isTrue, WholeObject } from '../../../src/kube/objects/metadata.ts';
import { manifest } from '../../../src/kube/objects/resources.ts';
import { Cache } from '../../../src/kube/runtime/cache.ts';
import { nodePool, pod } from '../../../src/sandbox/stand-ins/demand.ts';
import {
  HASH,
  NodeClaims,
  NodeClasses,
  NodePools,
  POOL_LABEL,
  TYPE_LABEL,
} from '../../../src/sandbox/stand-ins/karpenter/api.ts';
import { LAUNCH_POLICY } from '../../../src/karpenter/launch-policy.ts';

export const KARPENTER_USER = 'system:serviceaccount:kube-system:karpenter';

/** Retries the expectations in `check`. Unlike expect.poll, it also works in a hook. */
export function eventually(check: () => unknown) {
  return vi.waitFor(check, { timeout: 90_000, interval: 200 });
}

export function holds(object, type: string): boolean {
  return isTrue(object?.status?.conditions ?? [], type);
}

/** One hosted cluster as its tenant sees it, with a record of all that happened to its claims and classes. */
export class Guest {
  rig;
  tenant;
  cluster;
  client;
  /** The reason of each claim that was ever Drifted, however briefly. */
  drifted = new Map<string, string>();
  /** Every version of every class, oldest first. */
  classVersions = [];
  #claims;
  #classes;

  constructor(rig, tenant) {
    this.rig = rig;
    this.tenant = tenant;
    this.cluster = tenant.guest;
    this.client = tenant.guest.client;
  }

  watch() {
    const noteDrift = (claim) => {
      if (!holds(claim, 'Drifted')) return;
      this.drifted.set(claim.metadata.name, findCondition(claim.status.conditions, 'Drifted').reason);
    };
    const noteVersion = (version) => version && this.classVersions.push(version);
    this.#claims = new Cache(this.client, { resource: NodeClaims, schema: WholeObject, onChange: noteDrift });
    this.#classes = new Cache(this.client, {
      resource: NodeClasses,
      schema: WholeObject,
      onChange: noteVersion,
    });
  }

  stop() {
    this.#claims?.stop();
    this.#classes?.stop();
  }

  async status() {
    const { client } = this.rig.sandbox.management;
    return (await client.get(Autoprovisioners, this.tenant.ref, z.any()))?.status;
  }

  async condition(type: string) {
    return findCondition((await this.status())?.conditions ?? [], type);
  }

  get(resource, name: string, namespace?: string) {
    return this.client.get(resource, { name, namespace }, z.any());
  }

  claims(pool?: string) {
    return this.#claims.values().filter(({ metadata }) => !pool || metadata.labels[POOL_LABEL] === pool);
  }

  shielded(pool?: string) {
    return this.claims(pool).filter(({ metadata }) => ANNOTATIONS.shieldedHash in metadata.annotations);
  }

  nodeClass(name = 'default') {
    return this.#classes.get(name);
  }

  /** What the class's annotation says of its rotation. */
  rotation(name = 'default') {
    return JSON.parse(this.nodeClass(name).metadata.annotations[ANNOTATIONS.rotation] ?? '{}');
  }

  /** By moto's own record. */
  async instances() {
    const all = await this.rig.real.moto.instances();
    return all.filter(({ tags }) => `kubernetes.io/cluster/${this.tenant.infraID}` in tags);
  }

  async instanceIDs() {
    return (await this.instances()).map(({ id }) => id).sort();
  }

  async instanceOf(claim) {
    return (await this.instances()).find(({ id }) => claim.status.providerID.endsWith(id));
  }

  /** The launch templates and instance profiles that carry the cluster's tag, by moto's own record. */
  async cloudResources() {
    const { moto } = this.rig.real;
    const own = (all) => all.filter(({ tags }) => `kubernetes.io/cluster/${this.tenant.infraID}` in tags);
    return { templates: own(await moto.launchTemplates()), profiles: own(await moto.instanceProfiles()) };
  }

  /** Every Karpenter process that this cluster has had. */
  karpenters() {
    return this.rig.real.processes.filter(({ namespace }) => namespace === this.tenant.controlPlaneNamespace);
  }

  refusals() {
    const lines = this.karpenters().flatMap(({ program }) => program.logs().split('\n'));
    // The launch gate's refusals are meant.
    return lines.filter((line) => /forbidden|unauthorized/i.test(line) && !line.includes(LAUNCH_POLICY));
  }

  /** What HyperShift now gives the nodes of a class with no settings of its own. */
  shimUserData() {
    return this.tenant.userData(`${this.tenant.name}-autoprovision`);
  }

  /** Lets the token rotate, and resolves to the new userdata. */
  async rotateToken() {
    const before = await this.shimUserData();
    await this.tenant.rotateTokens();
    await expect.poll(() => this.shimUserData()).not.toBe(before);
    return this.shimUserData();
  }

  /** Waits until the class has this userdata, Karpenter has hashed it, and all its claims are back under that hash. */
  async rotationDone(userData: string, name = 'default') {
    const state = () => {
      const { spec, metadata } = this.nodeClass(name);
      const behind = this.claims(name).filter(
        (claim) => claim.metadata.annotations[HASH] !== metadata.annotations[HASH],
      );
      return {
        hasToken: spec.userData === userData,
        pending: this.rotation(name).pending,
        behind: behind.length,
      };
    };
    await expect.poll(state).toEqual({ hasToken: true, pending: undefined, behind: 0 });
  }

  async classObserved(name = 'default') {
    const observed = async () => {
      const { metadata, status } = await this.get(NodeClasses, name);
      return findCondition(status.conditions, 'Ready').observedGeneration === metadata.generation;
    };
    await expect.poll(observed).toBe(true);
  }

  /** A pool and a class of that name. By default, Karpenter replaces all drifted nodes at once, and no others. */
  async addPool(name: string, { arch = 'amd64', disruption = {}, classSpec = {} } = {}) {
    const pool = nodePool({ name, nodeClass: name, arch });
    const values = [arch === 'amd64' ? 'm6i.xlarge' : 'm6g.xlarge'];
    pool.spec.template.spec.requirements.push({ key: TYPE_LABEL, operator: 'In', values });
    pool.spec.disruption = { consolidateAfter: 'Never', budgets: [{ nodes: '100%' }], ...disruption };
    await this.cluster.apply(
      name === 'default' ? [pool] : [manifest(NodeClasses, { name }, { spec: classSpec }), pool],
    );
    await eventually(async () => expect(holds(await this.get(NodePools, name), 'Ready')).toBe(true));
  }

  /** Creates pods that each need a node of their own, and resolves to them. */
  async addPods(pool: string, count: number) {
    const settings = { nodeSelector: { [POOL_LABEL]: pool }, labels: { pool } };
    const pods = Array.from({ length: count }, () => pod(`${pool}-${randomUUID().slice(0, 8)}`, settings));
    await this.cluster.apply(pods);
    return pods;
  }

  /** Resolves to the new claims, once their nodes are initialized and so open to disruption. */
  async addNodes(pool: string, count: number) {
    const before = this.claims().map(({ metadata }) => metadata.name);
    const added = () =>
      this.claims(pool).filter(
        (claim) => !before.includes(claim.metadata.name) && holds(claim, 'Initialized'),
      );
    await this.addPods(pool, count);
    await eventually(() => expect(added()).toHaveLength(count));
    return added();
  }

  /** Asks for a node, and resolves once EC2 has Karpenter's request, which it leaves unanswered until `finish`. */
  async startLaunch() {
    let answer;
    const before = this.claims().map(({ metadata }) => metadata.name);
    this.rig.real.moto.beforeCall = (action, parameters) =>
      action === 'CreateFleet' && !parameters.has('DryRun') && !answer
        ? new Promise((resolve) => (answer = resolve))
        : undefined;
    await this.addPods('default', 1);
    await expect.poll(() => answer).toBeDefined();
    const claim = () => this.claims().find(({ metadata }) => !before.includes(metadata.name));
    const finish = async () => {
      answer();
      await expect.poll(() => holds(claim(), 'Initialized')).toBe(true);
      return claim();
    };
    return { claim, finish };
  }

  /** Has Karpenter check every claim for drift, so that "not drifted" cannot mean "not looked at yet". */
  async checkDrift() {
    const { metricsUrl } = this.karpenters().at(-1);
    const checks = async () => {
      const metrics = await (await fetch(metricsUrl)).text();
      const total = (name: string) =>
        [
          ...metrics.matchAll(new RegExp(`^${name}\\{controller="nodeclaim\\.disruption".* (\\S+)$`, 'gm')),
        ].reduce((sum, [, value]) => sum + Number(value), 0);
      const busy = total('workqueue_depth') + total('controller_runtime_active_workers');
      return { done: total('controller_runtime_reconcile_total'), busy };
    };
    const claims = this.claims();
    const { done } = await checks();
    const touch = { metadata: { annotations: { 'example.com/touched': randomUUID() } } };
    await Promise.all(claims.map(({ metadata }) => this.client.patch(NodeClaims, metadata, touch)));
    await expect.poll(checks).toSatisfy((now) => now.done >= done + claims.length && now.busy === 0);
  }
}
