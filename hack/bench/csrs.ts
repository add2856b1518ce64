import { setTimeout as sleep } from 'node:timers/promises';
import pMap from 'p-map';
import { CLIENT_SIGNER, Csr, isPendingKubeletCsr, SERVING_SIGNER } from '../../src/approval/csr.ts';
import { base64 } from '../../src/kube/objects.ts';
import { Csrs, manifest, pathOf } from '../../src/kube/resources.ts';
import { NodeClaims } from '../../src/providers/karpenter/claims.ts';
import { providerIdOf, type Instance } from '../../src/sandbox/aws/instances.ts';
import { BOOTSTRAPPER } from '../../src/sandbox/csr.ts';
import type { Tenant } from '../../src/sandbox/hypershift/tenant.ts';
import { buildCsr } from '../../src/sandbox/pki.ts';
import type { Sandbox } from '../../src/sandbox/sandbox.ts';
import { Observer } from './observe.ts';
import { median, timed, type Row } from './results.ts';

type Kind = 'client' | 'serving';

const EC2_LATENCY_MS = 100;
const CONCURRENT_REQUESTS = 200;
/** A real machine takes a minute or more from its launch to its first request. */
const BOOT_MS = 1500;

interface Sample {
  ms: number;
  calls: number;
}

/** `unserved` has no operator: there, a client that checks nothing approves the same requests, as the floor. */
export async function csrRows(sandbox: Sandbox, served: Tenant, unserved: Tenant): Promise<Row[]> {
  sandbox.cloud.latencyMs = EC2_LATENCY_MS;
  const ours = new CsrBench(sandbox, served, 'operator');
  const floor = new CsrBench(sandbox, unserved, 'bare client');
  const compare = async (
    runs: number,
    measure: (bench: CsrBench) => Promise<Sample>,
  ): Promise<Sample & { floor: number }> => {
    const samples: Sample[] = [];
    const floors: Sample[] = [];
    for (let run = 0; run < runs; run += 1) {
      samples.push(await measure(ours));
      floors.push(await measure(floor));
    }
    const medianMs = (of: Sample[]): number => median(of.map(({ ms }) => ms));
    return {
      ms: medianMs(samples),
      calls: Math.max(...samples.map(({ calls }) => calls)),
      floor: medianMs(floors),
    };
  };

  // This one only warms up the API servers and the operator.
  await compare(1, (bench) => bench.burst('client', 50));
  const first = await compare(5, (bench) => bench.burst('client', 200));
  const serving = await compare(3, (bench) => bench.burst('serving', 200));
  const large = await compare(1, (bench) => bench.burst('client', 2000));
  const single = await compare(1, (bench) => bench.oneByOne(21));
  ours.stop();
  floor.stop();
  return [
    {
      measure: '200 client CSRs at once',
      ours: first.ms,
      unit: 'ms',
      floor: first.floor,
      peer: 38_100,
      atMost: 1000,
    },
    {
      measure: 'EC2 calls for those, from launch on',
      ours: first.calls,
      unit: 'calls',
      peer: 200,
      atMost: 5,
    },
    { measure: '200 serving CSRs, none prefetched', ours: serving.ms, unit: 'ms', floor: serving.floor },
    { measure: 'EC2 calls for those', ours: serving.calls, unit: 'calls', atMost: 5 },
    { measure: '2,000 client CSRs at once', ours: large.ms, unit: 'ms', floor: large.floor },
    { measure: 'One client CSR, p50', ours: single.ms, unit: 'ms', floor: single.floor, peer: 109 },
  ];
}

/** Times one guest's requests, from the creation of the first to the approval of the last. */
class CsrBench {
  readonly #sandbox: Sandbox;
  readonly #tenant: Tenant;
  readonly #hasOperator: boolean;
  readonly #approved = new Set<string>();
  readonly #observer: Observer<Csr>;

  constructor(sandbox: Sandbox, tenant: Tenant, approver: 'operator' | 'bare client') {
    this.#sandbox = sandbox;
    this.#tenant = tenant;
    this.#hasOperator = approver === 'operator';
    this.#observer = new Observer(tenant.guest.client, {
      resource: Csrs,
      schema: Csr,
      onChange: (csr, _previous, name) => {
        if (csr && !isPendingKubeletCsr(csr)) this.#approved.add(name);
        else if (csr && !this.#hasOperator) void this.#approveUnchecked(name);
      },
    });
  }

  burst(kind: Kind, count: number): Promise<Sample> {
    return this.#withMachines(kind, count, (instances) => this.#time(kind, instances));
  }

  oneByOne(count: number): Promise<Sample> {
    return this.#withMachines('client', count, async (instances) =>
      median(await pMap(instances, (instance) => this.#time('client', [instance]), { concurrency: 1 })),
    );
  }

  stop(): void {
    this.#observer.cache.stop();
  }

  async #withMachines(
    kind: Kind,
    count: number,
    time: (instances: Instance[]) => Promise<number>,
  ): Promise<Sample> {
    const { cloud } = this.#sandbox;
    const callsBefore = cloud.callCount('DescribeInstances');
    const tags = {
      [`kubernetes.io/cluster/${this.#tenant.infraID}`]: 'owned',
      'karpenter.sh/nodepool': 'default',
    };
    const instances = Array.from({ length: count }, () => cloud.launch({ tags }));
    if (this.#hasOperator)
      await pMap(instances, (instance) => this.#claim(kind, instance), { concurrency: 50 });
    await sleep(BOOT_MS);

    const sample = { ms: await time(instances), calls: cloud.callCount('DescribeInstances') - callsBefore };
    for (const resource of this.#hasOperator ? [Csrs, NodeClaims] : [Csrs]) {
      await this.#tenant.guest.client.request('DELETE', pathOf(resource));
    }
    await this.#observer.until((cache) => cache.size === 0);
    return sample;
  }

  async #claim(kind: Kind, instance: Instance): Promise<void> {
    const { client } = this.#tenant.guest;
    const nodeClassRef = { group: 'karpenter.k8s.aws', kind: 'EC2NodeClass', name: 'default' };
    const status = {
      providerID: providerIdOf(instance),
      nodeName: kind === 'serving' ? instance.privateDnsName : undefined,
    };
    await client.create(
      manifest(NodeClaims, { name: instance.id }, { spec: { nodeClassRef, requirements: [] } }),
    );
    await client.patch(NodeClaims, { name: instance.id }, { status }, 'status');
  }

  async #time(kind: Kind, instances: Instance[]): Promise<number> {
    const requests = await pMap(instances, (instance) => request(kind, instance));
    const expected = this.#approved.size + requests.length;
    const { client } = this.#tenant.guest;
    return timed(async () => {
      await pMap(requests, ({ body, headers }) => client.request('POST', pathOf(Csrs), body, headers), {
        concurrency: CONCURRENT_REQUESTS,
      });
      await this.#observer.until(() => this.#approved.size >= expected);
    });
  }

  async #approveUnchecked(name: string): Promise<void> {
    const status = { conditions: [{ type: 'Approved', status: 'True' }] };
    await this.#tenant.guest.client.patch(Csrs, { name }, { status }, 'approval');
  }
}

async function request(
  kind: Kind,
  instance: Instance,
): Promise<{ body: object; headers: Record<string, string> }> {
  const node = `system:node:${instance.privateDnsName}`;
  const names =
    kind === 'serving' ? { dnsNames: [instance.privateDnsName], ipAddresses: [instance.privateIp] } : {};
  const { pem } = await buildCsr({ subject: [{ O: ['system:nodes'] }, { CN: [node] }], ...names });
  const spec = {
    request: base64(pem),
    signerName: kind === 'serving' ? SERVING_SIGNER : CLIENT_SIGNER,
    usages: ['digital signature', kind === 'serving' ? 'server auth' : 'client auth'],
  };
  const asNode = { 'impersonate-user': node, 'impersonate-group': 'system:nodes' };
  const asBootstrapper = {
    'impersonate-user': `system:serviceaccount:${BOOTSTRAPPER.namespace}:${BOOTSTRAPPER.name}`,
  };
  return {
    body: { metadata: { name: instance.id }, spec },
    headers: kind === 'serving' ? asNode : asBootstrapper,
  };
}
