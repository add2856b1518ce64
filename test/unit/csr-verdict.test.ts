// From the bytes of a request and each cloud's own record, to the verdict.
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { CLIENT_SIGNER, Csr, SERVING_SIGNER } from '../../src/approval/csr.ts';
import { checkShape } from '../../src/approval/shape.ts';
import { decide } from '../../src/approval/verdict.ts';
import { toMachine } from '../../src/providers/aws/machine.ts';
import { toMachines, VirtualMachine } from '../../src/providers/azure/records.ts';
import { Allocation } from '../../src/providers/unbounded/allocation.ts';
import { base64 } from '../../src/util/schemas.ts';
import { addressBytes, dns, ip, OID, pemOf, signed, TAG } from '../support/csr/der.ts';
import { signerReads } from '../support/csr/signer.ts';
import { everyIntrusion, kubeletInfo, tamperedWith } from '../support/csr/tampering.ts';

const now = new Date('2027-01-01T00:00:00Z');
const bootstrapper = {
  username: /^system:bootstrap:[a-z0-9]{6}$/,
  groups: ['joining', 'system:authenticated'],
};

const ec2 = (fields) =>
  toMachine(
    {
      InstanceId: 'i-0123456789abcdef0',
      State: { Name: 'running' },
      LaunchTime: now,
      Tags: [
        { Key: 'kubernetes.io/cluster/demo', Value: 'owned' },
        { Key: 'karpenter.sh/nodepool', Value: 'default' },
      ],
      ...fields,
    },
    'demo',
  );

const vm = VirtualMachine.parse({
  id: '/vms/AKS-default-x7k2p',
  name: 'AKS-default-x7k2p',
  tags: { 'karpenter.azure.com_cluster': 'demo', 'karpenter.sh_nodepool': 'default' },
  timeCreated: now,
});
const azureInterface = (id, ...addresses) => ({
  virtualMachine: { id },
  ipConfigurations: addresses.map((privateIPAddress) => ({ privateIPAddress })),
});

const resourceNamed = {
  machine: ec2({ PrivateDnsName: 'i-0123456789abcdef0.ec2.internal', Ipv6Address: '2001:db8:0:1::' }),
  dnsNames: ['i-0123456789abcdef0.ec2.internal', 'i-0123456789abcdef0'],
  addresses: ['2001:db8:0:1::'],
};

/** Beside each record, all that a certificate for its machine may say. */
const RECORDS = Object.entries({
  'an EC2 instance named by its address': {
    machine: ec2({
      PrivateDnsName: 'ip-10-0-0-1.eu-west-1.compute.internal',
      PrivateIpAddress: '10.0.0.1',
      PublicDnsName: 'ec2-203-0-113-7.eu-west-1.compute.amazonaws.com',
      PublicIpAddress: '203.0.113.7',
      NetworkInterfaces: [
        {
          Status: 'in-use',
          PrivateIpAddresses: [{ PrivateIpAddress: '10.0.0.2', Association: { PublicIp: '203.0.113.8' } }],
          Ipv6Addresses: [{ Ipv6Address: '2001:DB8:0:0:0:0:0:A' }],
        },
        { Status: 'detaching', PrivateIpAddresses: [{ PrivateIpAddress: '192.0.2.1' }] },
      ],
    }),
    nodeName: 'ip-10-0-0-1.eu-west-1.compute.internal',
    dnsNames: [
      'ip-10-0-0-1.eu-west-1.compute.internal',
      'ip-10-0-0-1',
      'ec2-203-0-113-7.eu-west-1.compute.amazonaws.com',
    ],
    addresses: ['10.0.0.1', '203.0.113.7', '10.0.0.2', '203.0.113.8', '2001:db8::a'],
  },
  'an IPv6 instance with a resource name': { ...resourceNamed, nodeName: 'i-0123456789abcdef0.ec2.internal' },
  'an instance named by its bare id': { ...resourceNamed, nodeName: 'i-0123456789abcdef0' },
  'an Azure VM': {
    machine: toMachines(
      [vm],
      [
        azureInterface('/vms/aks-default-x7k2p', '10.224.0.4', '10.224.0.5'),
        azureInterface(vm.id, 'fd00:0:0:1::4'),
        azureInterface('/vms/other', '192.0.2.1'),
      ],
      'demo',
    )[0],
    nodeName: 'aks-default-x7k2p',
    dnsNames: ['aks-default-x7k2p'],
    addresses: ['10.224.0.4', '10.224.0.5', 'fd00:0:0:1::4'],
  },
  'an Unbounded allocation': {
    machine: Allocation.parse({
      metadata: { name: 'nodeclaim-1', uid: 'u', resourceVersion: '1', creationTimestamp: now.toISOString() },
      spec: { consumerRef: { apiGroup: 'karpenter.sh', kind: 'NodeClaim', uid: '1' } },
      status: { nodeRef: { name: 'rack-4.kiosk.example' } },
    }).machine,
    nodeName: 'rack-4.kiosk.example',
    dnsNames: ['rack-4.kiosk.example'],
    addresses: [],
  },
});

function specsFor(nodeName) {
  const node = { username: `system:node:${nodeName}`, groups: ['system:nodes', 'system:authenticated'] };
  const client = { signerName: CLIENT_SIGNER, usages: ['digital signature', 'client auth'] };
  return {
    first: { ...client, username: 'system:bootstrap:abc123', groups: bootstrapper.groups },
    renewal: { ...client, ...node },
    serving: { signerName: SERVING_SIGNER, usages: ['digital signature', 'server auth'], ...node },
  };
}

function verdictOn(pem, spec, machine) {
  const metadata = { name: 'csr', uid: 'u', resourceVersion: '1', creationTimestamp: now.toISOString() };
  const request = checkShape(Csr.parse({ metadata, spec: { ...spec, request: base64(pem) } }), bootstrapper);
  if (request.reason) return request.reason;
  const claim = { metadata: { name: 'claim' }, deleting: false, nodeName: undefined };
  const candidates = [{ claim, machine, fetchedAt: now.getTime() }];
  const verdict = decide(request, { candidates, nodeExists: false, now: now.getTime() });
  return verdict.approved ? 'Approved' : verdict.refusal.reason;
}

const sameSet = (a, b) => [...new Set(a)].sort().join() === [...b].sort().join();

describe.each(RECORDS)('%s', (_record, { machine, nodeName, dnsNames, addresses }) => {
  const specs = specsFor(nodeName);
  const allNames = [...dnsNames.map(dns), ...addresses.map(ip)];

  /** Fails unless the certificate that the signer would make says only what the record does. */
  function expectSupported(pem, isServing) {
    const { subject, names } = signerReads(pem);
    expect(subject).toEqual([
      `${OID.commonName}=system:node:${nodeName}`,
      `${OID.organization}=system:nodes`,
    ]);
    expect(names.length > 0).toBe(isServing);
    for (const [tag, bytes] of names.map((name) => name.split('='))) {
      if (parseInt(tag, 16) === TAG.ip) {
        expect(addresses.map(addressBytes)).toContain(bytes);
      } else {
        expect(parseInt(tag, 16)).toBe(TAG.dns);
        const name = Buffer.from(bytes, 'hex').toString('latin1');
        expect(dnsNames).toContain(name.toLowerCase().replace(/\.$/, ''));
      }
    }
  }

  test('every honest request is approved', () => {
    const spelling = fc.tuple(fc.mixedCase(fc.constantFrom(...dnsNames)), fc.constantFrom('', '.'));
    const name = fc.oneof(
      spelling.map((parts) => dns(parts.join(''))),
      fc.constantFrom(...allNames),
    );
    const honest = fc.record({
      kind: fc.constantFrom('first', 'renewal', 'serving', 'serving'),
      names: fc.array(name, { minLength: 1, maxLength: 12 }),
      keyType: fc.constantFrom('ecdsa', 'rsa'),
      stringType: fc.constantFrom(TAG.printable, TAG.utf8),
      lineEnd: fc.constantFrom('\n', '\r\n'),
      // Kubelets before 1.27 ask for it with any key.
      further: fc.subarray(['key encipherment']),
    });
    const property = fc.property(honest, ({ kind, names, keyType, stringType, lineEnd, further }) => {
      const info = kubeletInfo(nodeName, kind === 'serving' ? names : [], keyType, stringType);
      const pem = pemOf(signed(info, keyType)).replaceAll('\n', lineEnd);
      const spec = { ...specs[kind], usages: [...further, ...specs[kind].usages] };
      expect(verdictOn(pem, spec, machine)).toBe('Approved');
      expectSupported(pem, kind === 'serving');
    });
    fc.assert(property, { seed: 1, numRuns: 60 });
  });

  test.each(['first', 'serving'])('a %s request that was tampered with gains nothing', (kind) => {
    const isServing = kind === 'serving';
    const outcomes = new Set();
    const property = fc.property(tamperedWith(kubeletInfo(nodeName, isServing ? allNames : [])), (pem) => {
      const verdict = verdictOn(pem, specs[kind], machine);
      outcomes.add(verdict);
      if (verdict === 'Approved') expectSupported(pem, isServing);
    });
    fc.assert(property, { seed: 1, numRuns: 250 });
    expect([...outcomes]).toEqual(expect.arrayContaining(['Approved', 'WrongShape']));
  });

  test('a name or an address that is one step from the record is refused', () => {
    const nearNames = dnsNames.flatMap((name) => [
      name.slice(0, -1),
      name.slice(1),
      ...['..', '0', '.example.com', '\0', ' '].map((suffix) => name + suffix),
      ...['*.', 'a.', '.', '\uFEFF'].map((prefix) => prefix + name),
      name.replace(/[a-z]/, '*'),
      name.replace(/[a-z]/, (letter) => String.fromCharCode(letter.charCodeAt(0) + 0x100)),
    ]);
    const nearAddresses = addresses.map(ip).flatMap(({ tag, content }) => [
      { tag, content: Buffer.from([content[0] ^ 0x80, ...content.subarray(1)]) },
      { tag, content: Buffer.from([...content.subarray(0, -1), content.at(-1) ^ 0x80]) },
      { tag, content: Buffer.concat([content, Buffer.alloc(content.length, 0xff)]) },
      { tag, content: Buffer.concat([Buffer.alloc(12), content]) },
    ]);
    for (const name of [...nearNames.map(dns), ...nearAddresses, ...addresses.map(dns), ip('192.0.2.1')]) {
      const pem = pemOf(signed(kubeletInfo(nodeName, [...allNames, name])));
      expect(verdictOn(pem, specs.serving, machine), name.content.toString()).not.toBe('Approved');
    }
  });

  test('a node name that is one step from the record is refused', () => {
    const near = [
      nodeName.toUpperCase(),
      `${nodeName}.`,
      `${nodeName}\0`,
      `\uFEFF${nodeName}`,
      ` ${nodeName}`,
    ];
    for (const name of [...near, nodeName.slice(0, -1), `system:node:${nodeName}`]) {
      const pem = pemOf(signed(kubeletInfo(name, [], 'ecdsa', TAG.utf8)));
      expect(verdictOn(pem, specs.first, machine), name).not.toBe('Approved');
      expect(verdictOn(pem, specsFor(name).renewal, machine), name).not.toBe('Approved');
    }
  });

  test("signer, usages and requester are approved only in a kubelet's three combinations", () => {
    const pems = [[], allNames].map((names) => pemOf(signed(kubeletInfo(nodeName, names))));
    const { username } = specs.serving;
    const usages = [
      'digital signature',
      'key encipherment',
      'client auth',
      'server auth',
      'cert sign',
      'any',
    ];
    const otherwise = fc.record(
      {
        signerName: fc.constantFrom(CLIENT_SIGNER, SERVING_SIGNER, 'kubernetes.io/kube-apiserver-client', ''),
        usages: fc.shuffledSubarray(usages),
        username: fc.constantFrom(
          ...[username, `${username}x`, nodeName, 'system:node:', 'system:node:other', ''],
          ...['system:bootstrap:abc123', 'system:bootstrap:abc123\n', 'x:system:bootstrap:abc123'],
        ),
        groups: fc.shuffledSubarray([...bootstrapper.groups, 'system:nodes', 'system:masters']),
      },
      { requiredKeys: [] },
    );
    const honest = fc.constantFrom(...Object.values(specs));
    const property = fc.property(honest, otherwise, fc.boolean(), (usual, changes, hasNames) => {
      const spec = { ...usual, ...changes };
      const isNode = spec.username === username && spec.groups.includes('system:nodes');
      const isJoining = spec.username === specs.first.username && sameSet(spec.groups, bootstrapper.groups);
      const model = hasNames ? specs.serving : specs.renewal;
      const isAllowed =
        spec.signerName === model.signerName &&
        sameSet([...spec.usages, 'key encipherment'], [...model.usages, 'key encipherment']) &&
        (isNode || (isJoining && !hasNames));
      expect(verdictOn(pems[Number(hasNames)], spec, machine) === 'Approved').toBe(isAllowed);
    });
    fc.assert(property, { seed: 1, numRuns: 500 });
  });
});

test.each(['first', 'serving'])('nothing foreign gets through at any place in a %s request', (kind) => {
  const [, { machine, nodeName }] = RECORDS[0];
  const info = kubeletInfo(nodeName, kind === 'serving' ? [dns(nodeName), ip('10.0.0.1')] : []);
  const honest = signerReads(pemOf(signed(info)));
  const approved = everyIntrusion(info).filter(
    (pem) => verdictOn(pem, specsFor(nodeName)[kind], machine) === 'Approved',
  );
  expect(approved).not.toEqual([]);
  for (const pem of approved) expect(signerReads(pem), pem).toEqual(honest);
});
