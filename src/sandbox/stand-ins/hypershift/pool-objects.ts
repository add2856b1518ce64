import { keyOf, manifest, Secrets, type Manifest } from '../../../kube/objects/resources.ts';
import { digest } from '../../../util/digest.ts';
import { base64 } from '../../../util/schemas.ts';
import { dataUrl } from '../ignition.ts';
import {
  AwsMachineTemplates,
  controlPlaneNamespaceOf,
  HS,
  MachineDeployments,
  type HostedCluster,
  type HostedNodePool,
} from './api.ts';
import type { Grant } from './ignition-server.ts';

/** Renders what a NodePool produces in the control plane namespace. */
export class PoolObjects {
  readonly #pool: HostedNodePool;
  readonly #cluster: HostedCluster;

  constructor(pool: HostedNodePool, cluster: HostedCluster) {
    this.#pool = pool;
    this.#cluster = cluster;
  }

  /** `failure` says why the ignition server could not build the payload. */
  tokenSecret(grant: Grant, failure: string | undefined): Manifest {
    const metadata = this.#metadata(`token-${this.#pool.metadata.name}-${grant.hash}`, {
      [`${HS}/ignition-config`]: 'true',
      [`${HS}/last-token-generation-time`]: grant.issuedAt,
      ...(grant.expiresAt && { [`${HS}/ignition-token-expiration-timestamp`]: grant.expiresAt }),
    });
    const reason = failure ? 'InvalidConfig' : 'AsExpected';
    const hasTried = failure !== undefined || grant.readyAt <= Date.now();
    const data = {
      token: base64(grant.token),
      old_token: grant.oldToken && base64(grant.oldToken),
      reason: hasTried ? base64(reason) : undefined,
      message: failure && base64(failure),
      'pull-secret-hash': grant.pullSecretHash && base64(grant.pullSecretHash),
      release: base64(grant.release),
      'release-version': base64(grant.version),
      config: base64(grant.configs.join('\n---\n')),
    };
    return manifest(Secrets, metadata, { data });
  }

  userDataSecret(grant: Grant, authorities: string[]): Manifest {
    const proxy = this.#cluster.spec.configuration?.proxy;
    const httpHeaders = [
      { name: 'Authorization', value: `Bearer ${base64(grant.token)}` },
      { name: 'NodePool', value: grant.pool },
      { name: 'TargetConfigVersionHash', value: grant.hash },
    ];
    const source = `https://${this.#cluster.status.ignitionEndpoint}/ignition`;
    const ignition = {
      config: { merge: [{ httpHeaders, source }] },
      proxy: proxy && {
        httpProxy: proxy.httpProxy,
        httpsProxy: proxy.httpsProxy,
        noProxy: proxy.noProxy?.split(','),
      },
      security: { tls: { certificateAuthorities: authorities.map((ca) => ({ source: dataUrl(ca) })) } },
      version: '3.2.0',
    };
    const data = { value: base64(JSON.stringify({ ignition })), disableTemplating: base64(base64('true')) };
    return manifest(Secrets, this.#metadata(`user-data-${this.#pool.metadata.name}-${grant.hash}`), { data });
  }

  /** Undefined until the cluster has its default security group. */
  machineTemplate(ami: string): Manifest | undefined {
    const { aws } = this.#pool.spec.platform;
    const securityGroup = this.#cluster.status.platform?.aws?.defaultWorkerSecurityGroupID;
    if (!aws || !securityGroup) return undefined;
    const clusterTags = this.#cluster.spec.platform.aws?.resourceTags ?? [];
    const tags = [
      ...clusterTags,
      ...(aws.resourceTags ?? []),
      ...clusterTags.filter(({ overridePolicy }) => overridePolicy !== 'Allow'),
    ];
    const spec = {
      ami: { id: ami },
      instanceType: aws.instanceType,
      // Nothing creates a profile of this default name.
      iamInstanceProfile: aws.instanceProfile ?? `${this.#cluster.spec.infraID}-worker-profile`,
      additionalSecurityGroups: [...aws.securityGroups, { id: securityGroup }],
      subnet: aws.subnet,
      rootVolume: aws.rootVolume ?? { size: 16, type: 'gp3' },
      additionalTags: Object.fromEntries(tags.map(({ key, value }) => [key, value])),
      instanceMetadataOptions: {
        httpEndpoint: 'enabled',
        httpPutResponseHopLimit: 2,
        httpTokens: 'optional',
      },
      publicIP: false,
    };
    const metadata = this.#metadata(`${this.#pool.metadata.name}-${digest(spec, 8)}`);
    return manifest(AwsMachineTemplates, metadata, { spec: { template: { spec } } });
  }

  machineDeployment(version: string, userData: Manifest, template: Manifest): Manifest {
    const clusterName = this.#cluster.spec.infraID;
    const { name } = template.metadata;
    const spec = {
      clusterName,
      version,
      bootstrap: { dataSecretName: userData.metadata.name },
      infrastructureRef: { apiGroup: template.apiVersion.split('/')[0], kind: template.kind, name },
    };
    return manifest(MachineDeployments, this.#metadata(this.#pool.metadata.name), {
      spec: { clusterName, replicas: this.#pool.spec.replicas, selector: {}, template: { spec } },
    });
  }

  #metadata(name: string, annotations: Record<string, string> = {}): Manifest['metadata'] {
    return {
      name,
      namespace: controlPlaneNamespaceOf(this.#cluster.metadata),
      annotations: { [`${HS}/nodePool`]: keyOf(this.#pool.metadata), ...annotations },
    };
  }
}
