import { freePort, Program, scratchFolder } from './processes.ts';
import { ensureTools } from './tools.ts';

export interface Etcd {
  url: string;
  stop(): Promise<void>;
}

/** One store for any number of clusters. Without a `folder` its data is disposable, and it never waits for the disk. */
export async function startEtcd(folder?: string): Promise<Etcd> {
  const tools = await ensureTools();
  const url = `http://127.0.0.1:${await freePort()}`;
  const peerUrl = `http://127.0.0.1:${await freePort()}`;
  const args = [
    `--data-dir=${folder ?? scratchFolder('etcd')}`,
    `--listen-client-urls=${url}`,
    `--advertise-client-urls=${url}`,
    `--listen-peer-urls=${peerUrl}`,
    `--initial-advertise-peer-urls=${peerUrl}`,
    `--initial-cluster=default=${peerUrl}`,
    ...(folder ? [] : ['--unsafe-no-fsync']),
    '--heartbeat-interval=20',
    '--election-timeout=100',
  ];
  // etcd 3.4 refuses to start on arm64 unless asked, and reads any ETCD_ variable as a flag.
  const env = process.arch === 'arm64' ? { ETCD_UNSUPPORTED_ARCH: 'arm64' } : {};
  const program = new Program(tools.etcd, args, { env });
  await program.waitUntil(async () => (await fetch(`${url}/health`)).ok);
  return {
    url,
    async stop() {
      await program.kill();
    },
  };
}
