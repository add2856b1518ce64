// The stand-ins with no operator: each test plays the operator's part by hand.
import { X509Certificate } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { DescribeInstancesCommand, EC2Client, paginateDescribeInstances } from '@aws-sdk/client-ec2';
import { TerminateInstancesCommand } from '@aws-sdk/client-ec2';
import { AssumeRoleWithWebIdentityCommand, STSClient } from '@aws-sdk/client-sts';
import { beforeAll, describe, expect, test } from 'vitest';
import * as z from 'zod';
import * as kinds from '../../src/kube/objects/resources.ts';
import { nodePool, pod } from '../../src/sandbox/stand-ins/demand.ts';
import {
  AwsMachineTemplates,
  HostedControlPlanes,
  HostedNodePools,
} from '../../src/sandbox/stand-ins/hypershift/api.ts';
import { releaseImage } from '../../src/sandbox/stand-ins/hypershift/validation.ts';
import { fetchPayload, KUBELET_CONFIG } from '../../src/sandbox/stand-ins/ignition.ts';
import { HASH, NodeClaims, NodeClasses } from '../../src/sandbox/stand-ins/karpenter/api.ts';
import { packagePath } from '../../src/util/package-files.ts';
import { base64 } from '../../src/util/schemas.ts';
import { useSandbox } from '../support/sandbox.ts';

const { manifest } = kinds;
const sandbox = await useSandbox();
const { management, cloud } = sandbox;
const tenant = await sandbox.addHostedCluster({
  name: 'demo',
  proxy: { httpsProxy: 'http://proxy.example' },
});
const { guest, controlPlaneNamespace: namespace } = tenant;

const karpenter = { namespace: 'kube-system', name: 'karpenter' };
await guest.apply([manifest(kinds.ServiceAccounts, karpenter)]);
const cloudToken = await guest.token(karpenter, { audiences: ['openshift'] });

const read = (cluster, kind, ref) => cluster.client.get(kind, ref, z.any());
const list = (cluster, kind, selection?) => cluster.client.list(kind, z.any(), selection);
const conditionOf = (object, type) => object?.status?.conditions?.find((entry) => entry.type === type);

const shim = { namespace: 'clusters', name: 'shim' };
const shimCondition = async (type) => conditionOf(await read(management, HostedNodePools, shim), type);
const setKubelet = (kubeletConfig) => {
  const config = {
    apiVersion: 'v1',
    kind: 'KubeletConfig',
    metadata: { name: 'k' },
    spec: { kubeletConfig },
  };
  return management.apply([manifest(kinds.ConfigMaps, shim, { data: { config: JSON.stringify(config) } })]);
};
const unregistered = { key: 'karpenter.sh/unregistered', value: 'true', effect: 'NoExecute' };

describe('HyperShift', () => {
  test('a pool reports a missing config, then produces userdata whose payload holds it', async () => {
    const spec = {
      clusterName: 'demo',
      replicas: 0,
      release: { image: releaseImage('4.21.0') },
      management: { upgradeType: 'Replace' },
      config: [{ name: 'shim' }],
      platform: { type: 'AWS', aws: { instanceType: 'm6i.large', subnet: { id: tenant.settings.subnetID } } },
    };
    await management.apply([manifest(HostedNodePools, shim, { spec })]);
    await expect.poll(() => shimCondition('ValidMachineConfig')).toMatchObject({ status: 'False' });

    await setKubelet({ maxPods: 99 });
    const userData = await tenant.userData('shim');
    expect(JSON.parse(userData).ignition.proxy).toEqual({ httpsProxy: 'http://proxy.example' });
    expect((await fetchPayload(userData)).get(KUBELET_CONFIG)).toContain('"maxPods":99');
    await expect
      .poll(() => shimCondition('ValidGeneratedPayload'))
      .toMatchObject({ status: 'True', observedGeneration: 1 });
  });

  test('a config change gives new userdata, and the old token works until the next rotation', async () => {
    const before = await tenant.userData('shim');
    await setKubelet({ maxPods: 77, registerWithTaints: [unregistered] });
    await expect.poll(() => tenant.userData('shim')).not.toBe(before);
    await expect(fetchPayload(before)).resolves.toBeDefined();
    await tenant.rotateTokens();
    await expect(fetchPayload(before)).rejects.toThrow('511');
  });

  test.each([
    ['paused', { pausedUntil: 'true' }, 'ReconciliationActive'],
    ['ahead of its cluster', { release: { image: releaseImage('4.22.0') } }, 'ValidReleaseImage'],
  ])('a pool that is %s keeps its userdata until the token in it dies', async (_, spec, type) => {
    await management.client.patch(HostedNodePools, shim, { spec });
    await expect.poll(() => shimCondition(type)).toMatchObject({ status: 'False' });
    const frozen = await tenant.userData('shim');
    await tenant.rotateTokens();
    await expect(fetchPayload(frozen)).resolves.toBeDefined();
    await tenant.rotateTokens();
    expect(await tenant.userData('shim')).toBe(frozen);
    await expect(fetchPayload(frozen)).rejects.toThrow('511');

    const healthy = { pausedUntil: null, release: { image: releaseImage('4.21.0') } };
    await management.client.patch(HostedNodePools, shim, { spec: healthy });
    await expect.poll(async () => fetchPayload(await tenant.userData('shim'))).toBeDefined();
  });

  test('a pool may take a new minor only once the upgrade has completed, and gets its image', async () => {
    const workers = { namespace: 'clusters', name: 'demo-workers' };
    await tenant.startUpgrade('4.22.1');
    await management.client.patch(HostedNodePools, workers, {
      spec: { release: { image: releaseImage('4.22.1') } },
    });
    await expect
      .poll(async () => conditionOf(await read(management, HostedNodePools, workers), 'ValidReleaseImage'))
      .toMatchObject({ status: 'False' });
    await tenant.completeUpgrade();
    await expect
      .poll(async () =>
        (await list(management, AwsMachineTemplates)).map(({ spec }) => spec.template.spec.ami.id),
      )
      .toEqual([cloud.image('4.22.1', 'amd64'), cloud.image('4.21.0', 'amd64')]);
  });

  test('mirrors a pause, and deletes objects that have the names of its own Karpenter', async () => {
    const plane = () => read(management, HostedControlPlanes, { namespace, name: 'demo' });
    await tenant.patch({ spec: { pausedUntil: 'true' } });
    await expect.poll(async () => (await plane()).spec.pausedUntil).toBe('true');
    await tenant.patch({ spec: { pausedUntil: null } });
    await expect.poll(async () => (await plane()).spec.pausedUntil).toBeUndefined();

    const reserved = { namespace, name: 'karpenter' };
    await management.apply([manifest(kinds.ServiceAccounts, reserved)]);
    await expect.poll(() => read(management, kinds.ServiceAccounts, reserved)).toBeUndefined();
  });
});

describe('the cloud, through the AWS SDK', () => {
  const settings = { endpoint: cloud.url, region: 'us-east-1', maxAttempts: 1 };
  const assume = (RoleArn, WebIdentityToken) =>
    new STSClient(settings).send(
      new AssumeRoleWithWebIdentityCommand({ RoleArn, WebIdentityToken, RoleSessionName: 'test' }),
    );
  let ec2;
  const describeIds = async (input) => {
    const ids = [];
    for await (const page of paginateDescribeInstances({ client: ec2 }, input)) {
      ids.push(
        ...page.Reservations.flatMap(({ Instances }) => Instances.map(({ InstanceId }) => InstanceId)),
      );
    }
    return ids;
  };

  beforeAll(async () => {
    const { AccessKeyId, SecretAccessKey, SessionToken } = (await assume(tenant.roleARN, cloudToken))
      .Credentials;
    const credentials = {
      accessKeyId: AccessKeyId,
      secretAccessKey: SecretAccessKey,
      sessionToken: SessionToken,
    };
    ec2 = new EC2Client({ ...settings, credentials });
  });

  test('refuses the wrong role, audience, subject, cluster or credentials', async () => {
    const other = { namespace: 'default', name: 'other' };
    await guest.apply([manifest(kinds.ServiceAccounts, other)]);
    await management.apply([manifest(kinds.ServiceAccounts, karpenter)]);
    cloud.iam.addIssuer(management.issuer);
    const audiences = ['openshift'];
    const refusals = [
      [`${tenant.roleARN}-missing`, cloudToken, 'AccessDenied'],
      [tenant.roleARN, await guest.token(karpenter), 'InvalidIdentityTokenException'],
      [tenant.roleARN, await guest.token(other, { audiences }), 'AccessDenied'],
      [tenant.roleARN, await management.token(karpenter, { audiences }), 'AccessDenied'],
    ];
    for (const [role, token, name] of refusals)
      await expect(assume(role, token)).rejects.toMatchObject({ name });

    const stranger = new EC2Client({
      ...settings,
      credentials: { accessKeyId: 'AKIA1', secretAccessKey: 'x' },
    });
    await expect(stranger.send(new DescribeInstancesCommand({}))).rejects.toMatchObject({
      name: 'AuthFailure',
    });
  });

  test('describes an instance, and terminates it', async () => {
    const extras = { publicIp: '203.0.113.7', secondaryIps: ['10.0.9.9'], ipv6Addresses: ['2001:db8::7'] };
    const { id, privateIp, privateDnsName, launchTime } = cloud.launch({ ...extras, tags: { a: '<&>' } });
    const { Reservations } = await ec2.send(new DescribeInstancesCommand({ InstanceIds: [id] }));
    expect(Reservations[0].Instances[0]).toMatchObject({
      State: { Name: 'running' },
      LaunchTime: launchTime,
      PrivateDnsName: privateDnsName,
      PublicIpAddress: '203.0.113.7',
      CpuOptions: { CoreCount: 2, ThreadsPerCore: 2 },
      Tags: [{ Key: 'a', Value: '<&>' }],
      NetworkInterfaces: [
        {
          Status: 'in-use',
          PrivateIpAddresses: [{ PrivateIpAddress: privateIp }, { PrivateIpAddress: '10.0.9.9' }],
          Ipv6Addresses: [{ Ipv6Address: '2001:db8::7' }],
        },
      ],
    });
    await ec2.send(new TerminateInstancesCommand({ InstanceIds: [id] }));
    const Filters = [{ Name: 'instance-state-name', Values: ['terminated'] }];
    await expect.poll(() => describeIds({ Filters })).toEqual([id]);
  });

  test('filters and pages, and hides late instances and those of other accounts and regions', async () => {
    const tags = { batch: 'one' };
    const ids = Array.from({ length: 12 }, () => cloud.launch({ tags }).id);
    const hidden = [{ visibleAt: Infinity }, { account: '444455556666' }, { zone: 'eu-west-1a' }];
    const [late] = hidden.map((fields) => cloud.launch({ tags, ...fields }).id);
    const before = cloud.callCount('DescribeInstances');
    const client = { client: ec2, pageSize: 5 };
    const found = [];
    for await (const page of paginateDescribeInstances(client, {
      Filters: [{ Name: 'tag:batch', Values: ['o*'] }],
    })) {
      found.push(...page.Reservations.map(({ Instances }) => Instances[0].InstanceId));
    }
    expect(found).toEqual(ids);
    expect(cloud.callCount('DescribeInstances') - before).toBe(3);

    expect(await describeIds({ Filters: [{ Name: 'instance-id', Values: [ids[0], late] }] })).toEqual([
      ids[0],
    ]);
    await expect(describeIds({ InstanceIds: [ids[0], late] })).rejects.toMatchObject({
      name: 'InvalidInstanceID.NotFound',
    });
    const tooMany = { Filters: [{ Name: 'instance-id', Values: Array(201).fill(ids[0]) }] };
    await expect(describeIds(tooMany)).rejects.toMatchObject({ name: 'FilterLimitExceeded' });
  });

  test('fails as often as it is told to', async () => {
    cloud.fail('DescribeInstances', { code: 'RequestLimitExceeded', status: 503, times: 1 });
    await expect(describeIds({})).rejects.toMatchObject({ name: 'RequestLimitExceeded' });
    expect(await describeIds({})).not.toEqual([]);
  });
});

describe('Karpenter and its machines', () => {
  const ref = { namespace, name: 'autoprovision-karpenter' };
  const deploymentStatus = async () => (await read(management, kinds.Deployments, ref)).status;
  const claim = async () => (await list(guest, NodeClaims))[0];
  const drift = async () => conditionOf(await claim(), 'Drifted')?.reason;
  const patchClass = (spec) => guest.client.patch(NodeClasses, { name: 'default' }, { spec });

  function deploy(image) {
    const env = Object.entries({
      KUBECONFIG: '/etc/karpenter/kubeconfig',
      AWS_SHARED_CREDENTIALS_FILE: '/etc/karpenter/credentials',
      AWS_REGION: 'us-east-1',
      CLUSTER_NAME: tenant.infraID,
      CLUSTER_ENDPOINT: guest.server,
      LEADER_ELECTION_NAMESPACE: 'kube-system',
    }).map(([name, value]) => ({ name, value }));
    const securityContext = {
      runAsNonRoot: true,
      allowPrivilegeEscalation: false,
      capabilities: { drop: ['ALL'] },
      seccompProfile: { type: 'RuntimeDefault' },
    };
    const volumeMounts = [{ name: 'files', mountPath: '/etc/karpenter' }];
    const template = {
      metadata: { labels: { app: 'k' } },
      spec: {
        containers: [{ name: 'k', image, env, securityContext, volumeMounts }],
        volumes: [{ name: 'files', secret: { secretName: ref.name } }],
      },
    };
    const spec = { selector: { matchLabels: { app: 'k' } }, template };
    return management.apply([manifest(kinds.Deployments, ref, { spec })]);
  }

  async function approve(signer) {
    const pending = async () =>
      (await list(guest, kinds.Csrs)).find(
        ({ spec, status }) => spec.signerName === signer && !status.conditions,
      );
    await expect.poll(pending).toBeDefined();
    const csr = await pending();
    await guest.kubectl(['certificate', 'approve', csr.metadata.name]);
    return csr;
  }

  beforeAll(async () => {
    const folder = packagePath('assets/crds/karpenter-aws');
    await guest.apply(
      readdirSync(folder).map((file) => JSON.parse(readFileSync(`${folder}/${file}`, 'utf8'))),
    );
    const kubeconfig = {
      clusters: [
        { cluster: { server: guest.server, 'certificate-authority-data': base64(guest.access.ca) } },
      ],
      users: [{ user: { tokenFile: '/etc/karpenter/guest-token' } }],
    };
    const stringData = {
      kubeconfig: JSON.stringify(kubeconfig),
      'guest-token': await guest.token(karpenter),
      'cloud-token': cloudToken,
      credentials: `[default]\nrole_arn = ${tenant.roleARN}\nweb_identity_token_file = /etc/karpenter/cloud-token\n`,
    };
    await management.apply([manifest(kinds.Secrets, ref, { stringData })]);
  });

  test('it is unavailable until it has rights in the guest', async () => {
    await deploy('karpenter:1');
    await expect.poll(() => [...sandbox.problems].join()).toContain('is forbidden');
    await expect.poll(deploymentStatus).toMatchObject({ replicas: 1, unavailableReplicas: 1 });
    const binding = ['--clusterrole=cluster-admin', '--serviceaccount=kube-system:karpenter'];
    await guest.kubectl(['create', 'clusterrolebinding', 'karpenter', ...binding]);
    await expect.poll(deploymentStatus).toMatchObject({ observedGeneration: 1, availableReplicas: 1 });
  });

  test('a changed Secret reaches its files without a restart', async () => {
    await management.client.patch(kinds.Secrets, ref, { stringData: { extra: 'see /etc/karpenter/extra' } });
    const folder = sandbox.workloads.launches[0].mounts['/etc/karpenter'];
    await expect.poll(() => readFileSync(`${folder}/extra`, 'utf8')).toBe(`see ${folder}/extra`);
    expect(sandbox.workloads.launches).toHaveLength(1);
  });

  test('a rollout that fails keeps the old pod, and one that works replaces it', async () => {
    sandbox.workloads.brokenImages.add('karpenter:broken');
    await deploy('karpenter:broken');
    await expect
      .poll(async () => conditionOf({ status: await deploymentStatus() }, 'Progressing').reason)
      .toBe('ProgressDeadlineExceeded');
    expect(await deploymentStatus()).toMatchObject({ replicas: 2, updatedReplicas: 1, availableReplicas: 1 });
    await deploy('karpenter:2');
    await expect
      .poll(deploymentStatus)
      .toMatchObject({ observedGeneration: 3, replicas: 1, availableReplicas: 1 });
    expect(sandbox.workloads.launches.map(({ image }) => image)).toEqual(['karpenter:1', 'karpenter:2']);
  });

  test('a restart starts the same template again', async () => {
    await sandbox.workloads.restart(namespace);
    await expect.poll(() => sandbox.workloads.launches.at(2)?.image).toBe('karpenter:2');
    expect(sandbox.workloads.isRunning(namespace)).toBe(true);
  });

  test('a pending pod becomes a node, one approval at a time', async () => {
    const spec = {
      amiFamily: 'Custom',
      amiSelectorTerms: [{ id: cloud.image('4.21.0', 'amd64') }],
      subnetSelectorTerms: [{ tags: { [`kubernetes.io/cluster/${tenant.infraID}`]: '*' } }],
      securityGroupSelectorTerms: [{ id: tenant.settings.securityGroupID }],
      instanceProfile: tenant.settings.instanceProfile,
      userData: await tenant.userData('shim'),
    };
    await guest.apply([manifest(NodeClasses, { name: 'default' }, { spec }), nodePool(), pod('web')]);

    const client = await approve('kubernetes.io/kube-apiserver-client-kubelet');
    expect(client.spec.username).toBe(
      'system:serviceaccount:openshift-machine-config-operator:node-bootstrapper',
    );
    const [instance] = cloud.instancesOf(tenant.infraID);
    const serving = await approve('kubernetes.io/kubelet-serving');
    expect(serving.spec.username).toBe(`system:node:${instance.privateDnsName}`);

    const machine = sandbox.machines.get(instance.id);
    await expect.poll(() => machine.stage).toBe('joined');
    const certificate = new X509Certificate(machine.servingCertificate.cert);
    expect(certificate.verify(new X509Certificate(guest.access.ca).publicKey)).toBe(true);
    expect(certificate.checkIP(instance.privateIp)).toBe(instance.privateIp);
    expect(machine.kubeletConfig.registerWithTaints).toEqual([unregistered]);

    await expect.poll(async () => (await list(guest, kinds.Pods))[0].status.phase).toBe('Running');
    expect((await list(guest, kinds.Nodes))[0].status.capacity.pods).toBe('77');
    await expect.poll(async () => (await claim()).status.nodeName).toBe(instance.privateDnsName);
    expect(cloud.instancesOf(tenant.infraID)).toHaveLength(1);
  });

  test('a new token drifts a claim unless its hash is missing, and a new image always does', async () => {
    expect(await drift()).toBeUndefined();
    await tenant.rotateTokens();
    await patchClass({ userData: await tenant.userData('shim') });
    await expect.poll(drift).toBe('NodeClassDrift');
    await guest.client.patch(NodeClaims, (await claim()).metadata, {
      metadata: { annotations: { [HASH]: null } },
    });
    await expect.poll(drift).toBeUndefined();
    await patchClass({ amiSelectorTerms: [{ id: cloud.image('4.22.1', 'amd64') }] });
    await expect.poll(drift).toBe('AMIDrift');
  });

  test('a disruption budget holds a drain until the claim is given a deadline', async () => {
    await guest.kubectl(['create', 'poddisruptionbudget', 'web', '--selector=app=web', '--min-available=1']);
    const { metadata } = await claim();
    await guest.client.delete(NodeClaims, metadata);
    await expect.poll(() => guest.writes({ resource: 'pods/eviction', code: 429 })).not.toEqual([]);
    expect(cloud.instancesOf(tenant.infraID)).toHaveLength(1);

    const annotations = { 'karpenter.sh/nodeclaim-termination-timestamp': '2020-01-01T00:00:00Z' };
    await guest.client.patch(NodeClaims, metadata, { metadata: { annotations } });
    await expect.poll(claim).toBeUndefined();
    expect(cloud.instancesOf(tenant.infraID)).toEqual([]);
    expect(await list(guest, kinds.Nodes)).toEqual([]);
  });
});

test('a cluster without a guest reports that its API is not up', async () => {
  const { controlPlaneNamespace } = await sandbox.addHostedCluster({ name: 'cheap', guest: false });
  const plane = await read(management, HostedControlPlanes, {
    namespace: controlPlaneNamespace,
    name: 'cheap',
  });
  expect(plane.metadata.annotations['hypershift.openshift.io/cluster']).toBe('clusters/cheap');
  expect(conditionOf(plane, 'KubeAPIServerAvailable').status).toBe('False');
});

test('deletion takes the pools at once, and the guest only once the HostedControlPlane is gone', async () => {
  const plane = { namespace, name: 'demo' };
  await management.client.patch(HostedControlPlanes, plane, {
    metadata: { finalizers: ['test.example/hold'] },
  });
  const userData = await tenant.userData('shim');
  await tenant.delete();
  await expect.poll(() => read(management, HostedNodePools, shim)).toBeUndefined();
  await expect(fetchPayload(userData)).rejects.toThrow('511');
  await expect
    .poll(async () => (await read(management, HostedControlPlanes, plane)).metadata.deletionTimestamp)
    .toBeDefined();
  expect(await guest.kubectl(['get', '--raw=/livez'])).toBe('ok');

  await management.client.patch(HostedControlPlanes, plane, { metadata: { finalizers: [] } });
  await expect.poll(() => tenant.exists()).toBe(false);
  await expect(guest.kubectl(['get', '--raw=/livez'])).rejects.toThrow('refused');
});
