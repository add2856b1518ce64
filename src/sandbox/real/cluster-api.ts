import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as z from 'zod';
import { READ, rule } from '../../kube/objects/rbac.ts';
import { ClusterRoleBindings, ClusterRoles, manifest, type Manifest } from '../../kube/objects/resources.ts';
import { packagePath } from '../../util/package-files.ts';
import { base64 } from '../../util/schemas.ts';
import { parseManifests, type Cluster } from '../servers/cluster.ts';
import { freePort, Program, run, scratchFolder } from '../servers/processes.ts';
import { buildGoTools } from '../servers/tools.ts';
import { ControlPlanes, withContract } from '../stand-ins/cluster-api/api.ts';
import { ensurePython, isolated } from './programs.ts';

const MODULE = 'sigs.k8s.io/cluster-api';
const AGGREGATED = { 'cluster.x-k8s.io/aggregate-to-manager': 'true' };
const PARTS = [
  {
    name: 'core',
    folder: 'core',
    args: [],
    addedRole: { aggregationRule: { clusterRoleSelectors: [{ matchLabels: AGGREGATED }] } },
  },
  {
    name: 'kubeadm',
    folder: 'bootstrap/kubeadm',
    args: ['--feature-gates=KubeadmBootstrapFormatIgnition=true'],
    // It reads every Cluster's control plane, and its own role covers only kubeadm's kind.
    addedRole: { rules: [rule('controlplane.cluster.x-k8s.io', [ControlPlanes.plural], READ)] },
  },
];
const WEBHOOK_PORT = 9443;
const HEALTH_PORT = 9440;

const Webhooks = z.array(
  z.looseObject({ clientConfig: z.object({ service: z.object({ path: z.string() }) }) }),
);

/** Cluster API's own core and kubeadm bootstrap controllers, with their CRDs and admission webhooks. */
export class RealControllers {
  readonly programs: Program[] = [];

  /** They can reach only the guests that are named here. */
  static async start(management: Cluster, guests: Cluster[]): Promise<RealControllers> {
    const packages = Object.fromEntries(PARTS.map(({ name, folder }) => [name, `${MODULE}/${folder}`]));
    const [binaries, python] = await Promise.all([buildGoTools('cluster-api', packages), ensurePython()]);
    const module = await run('go', ['mod', 'download', '-json', MODULE], {
      cwd: packagePath('hack/cluster-api'),
    });
    const source = z.object({ Dir: z.string() }).parse(JSON.parse(module)).Dir;
    const configs = PARTS.map(({ folder }) => join(source, folder, 'config'));
    await management.apply(configs.flatMap(crdsIn).map(withContract));

    const certificates = scratchFolder('webhooks');
    const serving = await management.authority.issueServer();
    writeFileSync(join(certificates, 'tls.crt'), serving.cert);
    writeFileSync(join(certificates, 'tls.key'), serving.key);
    const outgoing = [management, ...guests].map(({ server }) => Number(new URL(server).port));

    const controllers = new RealControllers();
    const starts = PARTS.map(async ({ name, folder, args, addedRole }) => {
      const config = join(source, folder, 'config');
      const user = `cluster-api-${name}`;
      await management.apply(rightsOf(user, config, addedRole));
      const [webhookPort, healthPort] = [await freePort(), await freePort()];
      const incoming = [
        [webhookPort, WEBHOOK_PORT],
        [healthPort, HEALTH_PORT],
      ];
      const command = [
        ...[join(binaries, name), ...args, `--webhook-cert-dir=${certificates}`, '--diagnostics-address=0'],
        '--skip-crd-migration-phases=StorageVersionMigration,CleanupManagedFields',
      ];
      const env = { KUBECONFIG: management.kubeconfigFor(await management.accessAsUser(user)) };
      const program = new Program(python, isolated({ outgoing, incoming }, command), { name: user, env });
      controllers.programs.push(program);
      await program.waitUntil(async () => (await fetch(`http://127.0.0.1:${healthPort}/readyz`)).ok);
      await management.apply(webhooksOf(user, config, webhookPort, management.authority.cert));
    });
    await Promise.all(starts);
    return controllers;
  }

  async stop(): Promise<void> {
    await Promise.all(this.programs.map((program) => program.kill()));
  }
}

function readManifests(path: string): Manifest[] {
  return parseManifests(readFileSync(path, 'utf8'));
}

/** Those that `UPSTREAM_DIR` has come from there. */
function crdsIn(config: string): Manifest[] {
  const folder = join(config, 'crd/bases');
  return readdirSync(folder).flatMap((file) => {
    const given =
      process.env.UPSTREAM_DIR && join(process.env.UPSTREAM_DIR, 'cluster-api', file.replace(/^.*_/, ''));
    return readManifests(given && existsSync(given) ? given : join(folder, file));
  });
}

/** Its own role, and what an installation adds to it. */
function rightsOf(user: string, config: string, added: object): Manifest[] {
  const rules = readManifests(join(config, 'rbac/role.yaml')).flatMap((role) => role.rules);
  const roles = [
    manifest(ClusterRoles, { name: user }, { rules }),
    manifest(ClusterRoles, { name: `${user}-added` }, { ...added }),
  ];
  const apiGroup = 'rbac.authorization.k8s.io';
  const bindings = roles.map(({ kind, metadata: { name } }) =>
    manifest(
      ClusterRoleBindings,
      { name },
      { roleRef: { apiGroup, kind, name }, subjects: [{ apiGroup, kind: 'User', name: user }] },
    ),
  );
  return [...roles, ...bindings];
}

function webhooksOf(name: string, config: string, port: number, ca: string): Manifest[] {
  return readManifests(join(config, 'webhook/manifests.yaml')).map((configuration) => ({
    ...configuration,
    metadata: { name },
    webhooks: Webhooks.parse(configuration.webhooks).map((webhook) => ({
      ...webhook,
      clientConfig: {
        url: `https://127.0.0.1:${port}${webhook.clientConfig.service.path}`,
        caBundle: base64(ca),
      },
    })),
  }));
}
