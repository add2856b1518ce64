import { createHash } from 'node:crypto';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { join } from 'node:path';
import { closeServer, listenOnLoopback } from '../../../src/sandbox/servers/loopback.ts';
import { Authority } from '../../../src/sandbox/servers/pki.ts';
import { run, scratchFolder } from '../../../src/sandbox/servers/processes.ts';

export interface Registry {
  releaseImage: string;
  ca: string;
  close(): void;
}

const DOCKER = 'application/vnd.docker';
const COMPONENTS = ['aws-karpenter-provider-aws', 'cli'];

/** A loopback registry with one release image, from which the peer learns the name of Karpenter's. */
export async function startRegistry(version: string): Promise<Registry> {
  const config = blob(`${DOCKER}.container.image.v1+json`, Buffer.from('{"os":"linux","config":{}}'));
  const layer = blob(`${DOCKER}.image.rootfs.diff.tar.gzip`, await releaseLayer(version));
  const mediaType = `${DOCKER}.distribution.manifest.v2+json`;
  const image = { schemaVersion: 2, mediaType, config: config.descriptor, layers: [layer.descriptor] };
  const manifest = blob(mediaType, Buffer.from(JSON.stringify(image)));

  const authority = await Authority.create('registry-ca');
  const server = createServer(await authority.issueServer(), ({ url = '' }, response) => {
    const { descriptor, bytes } =
      [config, layer].find((part) => url.endsWith(part.descriptor.digest)) ?? manifest;
    response.writeHead(200, {
      'content-type': descriptor.mediaType,
      'content-length': descriptor.size,
      'docker-content-digest': descriptor.digest,
      'docker-distribution-api-version': 'registry/2.0',
    });
    response.end(bytes);
  });
  return {
    releaseImage: `${await listenOnLoopback(server)}/sandbox/release:${version}-multi`,
    ca: authority.cert,
    close: () => closeServer(server),
  };
}

interface Blob {
  descriptor: { mediaType: string; size: number; digest: string };
  bytes: Buffer;
}

function blob(mediaType: string, bytes: Buffer): Blob {
  const digest = `sha256:${createHash('sha256').update(bytes).digest('hex')}`;
  return { descriptor: { mediaType, size: bytes.length, digest }, bytes };
}

async function releaseLayer(version: string): Promise<Buffer> {
  const tags = COMPONENTS.map((name) => ({
    name,
    from: { kind: 'DockerImage', name: `images.example/${name}` },
  }));
  const files = {
    'image-references': { kind: 'ImageStream', metadata: { name: version }, spec: { tags } },
    '0000_50_installer_coreos-bootimages.yaml': { kind: 'ConfigMap', data: { stream: '{}' } },
  };
  const cwd = scratchFolder('release');
  mkdirSync(join(cwd, 'release-manifests'));
  for (const [name, content] of Object.entries(files)) {
    writeFileSync(join(cwd, 'release-manifests', name), JSON.stringify(content));
  }
  await run('tar', ['-czf', 'layer.tgz', 'release-manifests'], { cwd });
  return readFileSync(join(cwd, 'layer.tgz'));
}
