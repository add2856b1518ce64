// Whatever reads a guest's data may refuse it, but must not crash on it or take long over it.
import { once } from 'node:events';
import { createSecureServer } from 'node:http2';
import fc from 'fast-check';
import { afterAll, expect, test } from 'vitest';
import { ANNOTATIONS, MANAGED } from '../../src/api/names.ts';
import { CLIENT_SIGNER, Csr } from '../../src/approval/csr.ts';
import { apparentNodeName } from '../../src/approval/request.ts';
import { checkShape } from '../../src/approval/shape.ts';
import { mintCloudToken, Tokens } from '../../src/cluster/runtime/tokens.ts';
import { guestDetails } from '../../src/cluster/status/guest-status.ts';
import { overviewOf } from '../../src/cluster/status/overview.ts';
import { orConditionError } from '../../src/contracts/condition-error.ts';
import { ClaimObject } from '../../src/karpenter/claims.ts';
import { LeaseObject, otherKarpenterAmong } from '../../src/karpenter/other-karpenter.ts';
import { KubeClient } from '../../src/kube/client/client.ts';
import { secretsOfRequest } from '../../src/kube/client/secrets.ts';
import { parseInlineKubeconfig } from '../../src/kube/kubeconfig/inline.ts';
import { LAST_APPLIED, WholeObject } from '../../src/kube/objects/metadata.ts';
import { ConfigMaps, manifest } from '../../src/kube/objects/resources.ts';
import { Applier } from '../../src/kube/runtime/apply.ts';
import { Store } from '../../src/kube/runtime/store.ts';
import { hasFields } from '../../src/kube/runtime/subset.ts';
import { JoinTokens } from '../../src/platforms/cluster-api/tokens.ts';
import { KubeletConfigMap } from '../../src/platforms/cluster-api/reserves.ts';
import { demandOf, requestsOf } from '../../src/providers/aws/nodeclass/demand.ts';
import { diskWarnings } from '../../src/providers/aws/nodeclass/disks.ts';
import { fingerprint } from '../../src/providers/aws/nodeclass/fingerprint.ts';
import { lastAppliedWithoutOurs } from '../../src/providers/aws/nodeclass/last-applied.ts';
import { HASH, NodeClass } from '../../src/providers/aws/nodeclass/node-class.ts';
import { toProblem } from '../../src/providers/aws/nodeclass/problem.ts';
import { classContent } from '../../src/providers/aws/nodeclass/spec.ts';
import { Allocation } from '../../src/providers/unbounded/allocation.ts';
import { buildCsr } from '../../src/sandbox/servers/pki.ts';
import { Authority } from '../../src/sandbox/servers/pki.ts';
import { digest } from '../../src/util/digest.ts';
import { sameJson } from '../../src/util/json.ts';
import { mergePatch } from '../../src/util/merge-patch.ts';
import { redact } from '../../src/util/redact.ts';
import { base64 } from '../../src/util/schemas.ts';
import { oneLine, timestamp } from '../../src/util/text.ts';
import { hostedCluster } from '../support/hosted-cluster.ts';
import {
  damaged,
  Embedded,
  HOSTILE_STRINGS,
  hostileJson,
  hostileString,
  intact,
} from '../support/hostile-values.ts';
import { NodePool } from '../../src/karpenter/node-pools.ts';
import { launchPolicy } from '../../src/karpenter/launch-policy.ts';

const SEED = Number(process.env.HOSTILE_SEED ?? 1);
const RUNS = Number(process.env.HOSTILE_RUNS ?? 200);
/** In CPU time, which a busy machine does not stretch. Quadratic work on these values takes several seconds. */
const MAX_CPU_MS = 1000;

async function holds(values, check, examples = []) {
  const property = fc.asyncProperty(values, async (value) => {
    const before = process.cpuUsage();
    await check(value);
    expect(process.cpuUsage(before).user / 1000).toBeLessThan(MAX_CPU_MS);
    expect({}.polluted).toBeUndefined();
  });
  const result = await fc.check(property, {
    seed: SEED,
    numRuns: RUNS,
    endOnFailure: true,
    examples: examples.map((example) => [example]),
  });
  if (!result.failed) return;
  // The whole value can be megabytes long.
  const start = JSON.stringify(result.counterexample).slice(0, 1500);
  throw new Error(`run ${result.numRuns} failed on ${start}`, { cause: result.errorInstance });
}

/** Lets a deliberate refusal pass, and throws what a bug would throw. */
function refusal(error) {
  if ([TypeError, RangeError, SyntaxError, URIError].some((kind) => error instanceof kind)) throw error;
}

const NOW = timestamp(Date.now());
const managedFields = ['autoprovision', 'other'].map((manager) => ({
  manager,
  operation: 'Apply',
  fieldsV1: { 'f:data': { 'f:a': {} } },
}));
const metadata = { name: 'default', uid: 'u', resourceVersion: '1', generation: 1, creationTimestamp: NOW };
const conditions = [{ type: 'Ready', status: 'False', message: 'no', observedGeneration: 1 }];

const cluster = hostedCluster();
const classInput = {
  cluster,
  settings: {},
  shim: 'base',
  bootstrap: { userData: 'new', tokenExpiresAt: 1, imageIDs: ['ami-1'] },
};
const headers = [{ name: 'Authorization', value: 'Bearer the-token' }];
const spec = { amiFamily: 'AL2023', tags: { a: 'b' }, kubelet: { maxPods: 1 }, subnetSelectorTerms: [{}] };
const supplied = { offered: { 'tags.a': 'b', 'kubelet.systemReserved.cpu': '1' }, taken: ['tags.a'] };
const injected = { shim: 'a', content: 'b', tokenExpiresAt: 1, tags: ['a'], filledProfile: true };
const nodeClass = {
  metadata: {
    ...metadata,
    labels: MANAGED,
    annotations: {
      [LAST_APPLIED]: new Embedded({ spec }),
      [ANNOTATIONS.injected]: new Embedded({ ...injected, supplied, builtIn: spec }),
      [ANNOTATIONS.requiredFields]: 'userData\ntags.a',
      [ANNOTATIONS.rotation]: new Embedded({ hash: '1', equivalents: ['2'] }),
      [ANNOTATIONS.version]: '4.21.0',
    },
  },
  spec: { ...spec, userData: new Embedded({ ignition: { config: { merge: [{ httpHeaders: headers }] } } }) },
  status: { conditions, subnets: [{ id: 'subnet-1', zone: 'a' }] },
};
const disrupted = { type: 'DisruptionReason', status: 'True', reason: 'Empty', lastTransitionTime: NOW };
const claim = {
  metadata: { ...metadata, annotations: { [HASH]: '1' } },
  spec: { nodeClassRef: { name: 'default' }, expireAfter: '720h' },
  status: {
    providerID: 'aws:///a/i-1',
    nodeName: 'a',
    capacity: { cpu: '2' },
    conditions: [disrupted, { type: 'Launched', status: 'False', message: 'no' }],
  },
};
const bootstrapper = { username: 'bootstrapper', groups: ['bootstrappers'] };
const { pem } = await buildCsr({ subject: [{ O: ['system:nodes'] }, { CN: ['system:node:a'] }] });
const usages = ['client auth', 'digital signature'];

const READERS = {
  'a node class': {
    schema: NodeClass,
    sample: nodeClass,
    use(read) {
      demandOf(
        [read],
        requestsOf(
          [read],
          () => true,
          () => true,
        ),
      );
      fingerprint(read.spec);
      diskWarnings(read.spec, '/dev/xvda');
      lastAppliedWithoutOurs(read.lastApplied, cluster);
      const wanted = orConditionError(() => classContent(read, classInput));
      if (wanted.spec) JSON.stringify([mergePatch(read.spec, wanted.spec), wanted.injected]);
      if (read.injected) timestamp(read.injected.tokenExpiresAt);
    },
  },
  'a NodePool': {
    schema: NodePool,
    sample: {
      metadata,
      spec: { template: { spec: { nodeClassRef: { name: 'a' } } } },
      status: { conditions },
    },
    use: (pool) => launchPolicy([{ name: pool.className }]),
  },
  'a claim': {
    schema: ClaimObject,
    sample: claim,
    use(read) {
      const { createdAt, expiresAt = 0, vCPUs } = read;
      const facts = {
        claims: [{ ...read, nodeName: undefined }],
        nodePools: [],
        nodeClasses: [],
        requests: new Map(),
        now: Date.now(),
      };
      guestDetails(overviewOf(facts), [], 0);
      for (const time of [createdAt, expiresAt]) timestamp(time);
      expect(Number.isInteger(vCPUs)).toBe(true);
    },
  },
  'a CSR': {
    schema: Csr,
    sample: {
      metadata,
      spec: { signerName: CLIENT_SIGNER, request: base64(pem), usages, ...bootstrapper },
      status: { conditions },
    },
    use(csr) {
      apparentNodeName(csr.spec.request);
      timestamp(checkShape(csr, bootstrapper).createdAt ?? 0);
    },
  },
  "the cluster's kubelet configuration": {
    schema: KubeletConfigMap,
    sample: { metadata, data: { kubelet: new Embedded({ systemReserved: { cpu: '1' }, evictionHard: {} }) } },
    use: ({ reserves }) => digest(reserves),
  },
  'a Lease': {
    schema: LeaseObject,
    sample: { metadata, spec: { holderIdentity: 'a', renewTime: NOW, leaseDurationSeconds: 15 } },
    use: (lease) => timestamp(otherKarpenterAmong([lease], Date.now())?.until ?? 0),
  },
  'an allocation': {
    schema: Allocation,
    sample: {
      metadata,
      spec: { consumerRef: { apiGroup: 'a', kind: 'b', name: 'c', uid: 'd' }, lifecycle: 'Active' },
      status: { nodeRef: { name: 'a' }, conditions },
    },
    use: ({ machine }) => timestamp(machine.launchedAt),
  },
  'a whole object': {
    schema: WholeObject,
    sample: { metadata: { ...metadata, managedFields }, spec: { limits: { cpu: '1' }, list: [{ a: 1 }] } },
    use(object) {
      hasFields(object, { spec: { limits: { cpu: '2' }, list: [{ a: 1 }] } });
      const copy = structuredClone(object);
      expect(digest(copy)).toBe(digest(object));
      expect(sameJson(object, copy)).toBe(true);
      expect(mergePatch(object, copy)).toEqual({});
    },
  },
};

test.each(Object.entries(READERS))('%s is unreadable, or can be used', async (_what, reader) => {
  const store = new Store({ schema: reader.schema, byteLimit: Infinity });
  expect(store.set('key', JSON.parse(intact(reader.sample)))).toBeDefined();
  await holds(damaged(reader.sample), (text) => {
    const object = store.set('key', JSON.parse(text));
    if (object) reader.use(object);
    else expect(store.unreadable.get('key').length).toBeLessThanOrEqual(300);
  });
});

test.each(['conditions', 'subnets'])('a class with a flood of %s is refused unread', (field) => {
  const { error } = NodeClass.safeParse({ metadata, status: { [field]: Array(500_000).fill(0) } });
  expect(error.issues.length).toBe(1);
});

test('no lifetime of a claim takes long to read, or ends outside the calendar', async () => {
  const check = (expireAfter) => {
    READERS['a claim'].use(ClaimObject.parse({ ...claim, spec: { ...claim.spec, expireAfter } }));
  };
  await holds(fc.stringMatching(/^\d{1,40}[smh]$/), check, HOSTILE_STRINGS);
});

test('no refusal shows a token, whatever it says and whatever object it is about', async () => {
  const token = 'token-0123456789abcdef';
  const check = ([message, json]) => {
    const stored = { annotations: { json }, extra: JSON.parse(json), spec: { token } };
    const secrets = secretsOfRequest('/classes/a', stored);
    const shown = redact(`${token} ${message.slice(0, 64 * 1024)}`, secrets);
    expect(shown).not.toContain(token);
    expect(oneLine(toProblem(new Error(shown)).message)).not.toMatch(/[\p{Cc}\p{Cs}]/u);
  };
  await holds(fc.tuple(hostileString, hostileJson), check);
});

test('a kubeconfig is read or refused', async () => {
  const kubeconfig = {
    'current-context': 'a',
    contexts: [{ name: 'a', context: { cluster: 'a', user: 'a' } }],
    clusters: [{ name: 'a', cluster: { server: 'https://a.example', 'certificate-authority-data': 'YQ==' } }],
    users: [{ name: 'a', user: { token: 'a' } }],
  };
  expect(parseInlineKubeconfig(intact(kubeconfig)).token).toBe('a');
  const check = (text) => {
    try {
      parseInlineKubeconfig(text);
    } catch (error) {
      refusal(error);
      expect(error.message).not.toContain('call stack');
    }
  };
  const nestings = ['a: &a [*a]', `${'['.repeat(4000)}${']'.repeat(4000)}`, `${'- '.repeat(8000)}a`];
  await holds(fc.oneof(damaged(kubeconfig), hostileString), check, nestings);
});

// No real API server can be made to give the answers below, so a bare HTTP/2 server does.
let answer = '';
const authority = await Authority.create('test');
const server = createSecureServer(await authority.issueServer(), (request, response) => {
  request.resume();
  if (request.url.includes('watch=true')) response.write('\n');
  else if (!request.url.includes('limit=')) response.end(answer);
  else response.end(`{"metadata":{"resourceVersion":"1"},"items":[${answer}]}`);
});
await once(server.listen(0, '127.0.0.1'), 'listening');
const client = new KubeClient({
  server: `https://127.0.0.1:${server.address().port}`,
  credentials: () => ({ tls: { ca: authority.cert }, headers: {} }),
});
afterAll(() => {
  client.close();
  server.close();
});

const applierOf = () => new Applier(client, { labels: {}, digestAnnotation: 'digest', watched: {} });
const installed = { ensure: async () => true };
const inTenHours = timestamp(Date.now() + 10 * 3600_000);

const ANSWERS = {
  'managed fields': {
    sample: { metadata: { ...metadata, managedFields }, data: { a: 'b' } },
    ask: () => applierOf().ensure(manifest(ConfigMaps, { name: 'a' }, { data: {} }), { exclusive: true }),
  },
  'a TokenRequest': {
    sample: { spec: { expirationSeconds: 3600 }, status: { token: 'a.b.c' } },
    async ask() {
      const guest = { client, applier: installed, owned: {}, access: { fromPod: { ca: 'a' } } };
      const { renewal } = await new Tokens(new Map(), { name: 'a' }).renewIfDue(
        guest,
        { issuer: 'Guest', mint: () => mintCloudToken(guest.client, { name: 'a' }, 'cloud') },
        3600_000,
      );
      for (const time of [renewal.renewAt, renewal.lapsesAt, renewal.renewCloudAt]) timestamp(time);
    },
  },
  'a bootstrap token': {
    sample: {
      metadata,
      data: {
        'token-id': base64('abcdef'),
        'token-secret': base64('0123456789abcdef'),
        expiration: base64(inTenHours),
      },
    },
    async ask() {
      const tokens = new JoinTokens(() => undefined);
      const token = await tokens.current({ client, applier: installed }).finally(() => tokens.stop());
      timestamp(token.renewAt);
    },
  },
};

test.each(Object.entries(ANSWERS))('an answer with %s is used or refused', async (_what, { sample, ask }) => {
  answer = intact(sample);
  await ask();
  await holds(damaged(sample), (text) => {
    answer = text;
    return ask().catch(refusal);
  });
});
