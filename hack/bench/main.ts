// Measures the built binary on real API servers. `npm run bench -- csr idle` runs only those parts.
import { cpus } from 'node:os';
import { Autoprovisioner, Autoprovisioners } from '../../src/api/autoprovisioner.ts';
import { isTrue } from '../../src/kube/objects.ts';
import { manifest } from '../../src/kube/resources.ts';
import { Sandbox } from '../../src/sandbox/sandbox.ts';
import { waitFor } from '../../src/sandbox/wait.ts';
import { idleLauncher } from '../../src/sandbox/workloads.ts';
import { bootstrapServerRows } from './bootstrap-server.ts';
import { csrRows } from './csrs.ts';
import { fleetRows } from './fleet.ts';
import { idleRows, injectionRows } from './one-cluster.ts';
import { table, type Row } from './results.ts';

const parts: Record<string, () => Promise<Row[]>> = {
  idle: () => idleRows(sandbox, served, operator),
  csr: async () =>
    csrRows(sandbox, served, await sandbox.addHostedCluster({ name: 'floor', controllers: false })),
  injection: () => injectionRows(served),
  bootstrap: bootstrapServerRows,
  fleet: () => fleetRows(sandbox, operator),
};
const chosen = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(parts);
const unknown = chosen.find((name) => !(name in parts));
if (unknown) throw new Error(`there is no part "${unknown}"; there are: ${Object.keys(parts).join(', ')}`);

const sandbox = await Sandbox.start({ launcher: idleLauncher, controllers: false });
const served = await sandbox.addHostedCluster({ name: 'served', controllers: false });
const operator = await sandbox.startOperator();
const { client } = sandbox.management;
const spec = { featureGates: { Autoprovision: true }, aws: { roleARN: served.roleARN } };
await client.apply(manifest(Autoprovisioners, served.ref, { spec }));
await waitFor('the cluster to be ready', async () => {
  const provisioner = await client.get(Autoprovisioners, served.ref, Autoprovisioner);
  return isTrue(provisioner?.status?.conditions ?? [], 'Ready');
});
// Ready is written first, and then the guest is told.
await waitFor('the last write', async () => {
  const configMap = await served.guest.kubectl([
    'get',
    '-n',
    'kube-system',
    'configmap/autoprovision-status',
    '-o=jsonpath={.data.ready}',
  ]);
  return configMap === 'True';
});

const rows: Row[] = [];
for (const name of chosen) {
  console.error(`Measuring: ${name}`);
  rows.push(...((await parts[name]?.()) ?? []));
}
await sandbox.close();
console.log(
  `${cpus().length} x ${cpus()[0]?.model ?? 'CPU'}, Node ${process.version}. Real API servers; EC2 is a stand-in at 100 ms.\n`,
);
console.log(table(rows));
