import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { AwsClient } from 'aws4fetch';
import { freePort, Program, scratchFolder } from '../../../src/sandbox/servers/processes.ts';
import { condaEnvironment } from '../../../src/sandbox/servers/tools.ts';

const KEYS = { accessKeyID: 'operator', secretAccessKey: 'sandbox-secret' };

/** SeaweedFS on loopback, with a bucket `private`, and a bucket `public` that anyone can read. */
export async function startS3Server() {
  const bin = await condaEnvironment(['seaweedfs=4.18']);
  const folder = scratchFolder('s3');
  const credentials = [{ accessKey: KEYS.accessKeyID, secretKey: KEYS.secretAccessKey }];
  const identities = [
    { name: 'operator', credentials, actions: ['Admin', 'Read', 'Write', 'List'] },
    { name: 'anonymous', actions: ['Read:public'] },
  ];
  writeFileSync(join(folder, 's3.json'), JSON.stringify({ identities }));

  const ports = new Map<string, number>();
  for (const part of ['master', 'volume', 'filer', 's3']) {
    ports.set(`${part}.port`, await freePort()).set(`${part}.port.grpc`, await freePort());
  }
  const args = [
    ...['server', '-s3', '-dir=.', '-s3.config=s3.json', '-ip=127.0.0.1', '-ip.bind=127.0.0.1'],
    ...['-master.telemetry=false', '-s3.port.iceberg=0', '-master.volumeSizeLimitMB=16', '-volume.max=64'],
    ...['-master.raftHashicorp', '-master.electionTimeout=1s', `-filer.localSocket=${folder}/filer.sock`],
    `-s3.localSocket=${folder}/s3.sock`,
    ...[...ports].map(([flag, port]) => `-${flag}=${port}`),
  ];
  const program = new Program(join(bin, 'weed'), args, { cwd: folder, env: { HOME: folder } });

  const origin = `http://127.0.0.1:${ports.get('s3.port')}`;
  const signer = new AwsClient({ accessKeyId: KEYS.accessKeyID, ...KEYS, service: 's3', retries: 0 });
  const call = (method: string, path: string) => signer.fetch(`${origin}/${path}`, { method });
  await program.waitUntil(async () => (await call('PUT', 'private')).ok);
  await call('PUT', 'public');
  return { origin, keys: KEYS, stop: () => program.kill() };
}
