import { afterAll } from 'vitest';
import { Cluster, type ClusterOptions } from '../../src/sandbox/servers/cluster.ts';

/** A control plane for one test file: `const cluster = await useCluster()` at its top. */
export async function useCluster(options?: ClusterOptions): Promise<Cluster> {
  const cluster = await Cluster.create(options);
  afterAll(() => cluster.close());
  return cluster;
}
