import { Command, type Option, type ParseOptionsResult } from 'commander';
import manifest from '../../package.json' with { type: 'json' };
import { systemClock } from '../util/clock.ts';
import { oneLine } from '../util/text.ts';
import {
  booleanFlag,
  clusterArgument,
  clusterFlags,
  flag,
  MAX_PLAN_FILE_MIB,
  operatorFlags,
  repeatedFlag,
  reportFlags,
} from './flags.ts';
import type { RunFlags } from './run.ts';
import type { SandboxFlags } from './sandbox.ts';

/** Keeps a bare boolean flag from taking the cluster's name for its value, as in `--dry-run clusters/demo`. */
class KubeStyleCommand extends Command {
  override createCommand(name?: string): Command {
    return new KubeStyleCommand(name);
  }

  override parseOptions(args: string[]): ParseOptionsResult {
    const booleans =
      this.registeredArguments.length > 0 ? this.options.filter(({ optional }) => optional) : [];
    const spellOut = (arg: string): string => {
      const bare = booleans.find(({ long, short }) => arg === long || arg === short);
      return bare ? `--${bare.name()}=true` : arg;
    };
    return super.parseOptions(args.map(spellOut));
  }
}

/** An action whose module is loaded only when its command runs. */
function lazily<Args extends unknown[]>(load: () => Promise<(...args: Args) => void | Promise<void>>) {
  return async (...args: Args): Promise<void> => (await load())(...args);
}

export function buildProgram(clock = systemClock): Command {
  const program = new KubeStyleCommand('autoprovision')
    .description(manifest.description)
    .version(manifest.version)
    .configureOutput({ outputError: (text, write) => write(`${oneLine(text)}\n`) })
    .addHelpText('after', '\nExample:\n  autoprovision status clusters/demo');
  const command = (syntax: string, description: string, example: string, flags: Option[]): Command => {
    const added = program.command(syntax).description(description);
    for (const option of flags) added.addOption(option);
    return added.addHelpText('after', `\nExample:\n  ${example}`);
  };

  command('run', 'run the operator', 'autoprovision run --feature-gates Autoprovision=true', [
    ...clusterFlags(),
    ...operatorFlags(),
  ]).action(async (flags: RunFlags) => {
    (await import('../util/contain.ts')).surviveUncaughtErrors();
    await (await import('./run.ts')).run(flags, clock);
  });

  command(
    'manifests',
    'print the whole installation as one YAML stream',
    'autoprovision manifests --image example.com/autoprovision:1 | kubectl apply --server-side -f -',
    [
      flag('--image <reference>', "the operator's image").default(`autoprovision:${manifest.version}`),
      booleanFlag('--crds-only', 'print only the CRDs'),
      booleanFlag('--monitoring', 'add PodMonitors and alert rules'),
      ...operatorFlags(),
    ],
  ).action(lazily(async () => (await import('./manifests.ts')).manifests));

  command(
    'status',
    'show the fleet, or what blocks one cluster and how far each machine got',
    'autoprovision status clusters/demo --watch',
    [booleanFlag('-w, --watch', 'print again on each change'), ...reportFlags()],
  )
    .addArgument(clusterArgument())
    .action(lazily(async () => (await import('./status.ts')).status));

  command(
    'usage',
    "show each cluster's machines against its limits, or one cluster's by type",
    'autoprovision usage clusters/demo',
    reportFlags(),
  )
    .addArgument(clusterArgument())
    .action(lazily(async () => (await import('./usage.ts')).usage));

  command(
    'gates',
    "list the known gates, or show each source's answer for one cluster",
    'autoprovision gates clusters/demo',
    reportFlags(),
  )
    .addArgument(clusterArgument())
    .action(lazily(async () => (await import('./gates.ts')).gates));

  command(
    'plan',
    'show what policies and overrides would change, and write nothing',
    'autoprovision plan -f policy.yaml',
    [
      repeatedFlag(
        '-f, --filename <file>',
        `YAML or JSON of at most ${MAX_PLAN_FILE_MIB} MiB, or - for standard input`,
      ).makeOptionMandatory(),
      ...reportFlags(),
    ],
  ).action(lazily(async () => (await import('./plan.ts')).plan));

  command(
    'iam',
    "print the trust and permission policies of one cluster's cloud role",
    'autoprovision iam clusters/demo | jq .permissionPolicy',
    [
      repeatedFlag(
        '--worker-role <role>',
        "the name or ARN of the nodes' role (default: the usual names for its instance profile)",
      ),
      repeatedFlag('--kms-key <arn>', "a customer-managed KMS key that encrypts the nodes' volumes"),
      flag('--vpc <id>', "the nodes' VPC (default: that of the HostedCluster)"),
      repeatedFlag('--ami <id>', 'a private image that the nodes boot from'),
      ...reportFlags(['json', 'yaml']),
    ],
  )
    .addArgument(clusterArgument({ required: true }))
    .action(lazily(async () => (await import('./iam.ts')).iam));

  command(
    'convert',
    "print the NodePools, node classes and profiles that match a cluster's own pools",
    'autoprovision convert clusters/demo | kubectl --kubeconfig guest.yaml apply -f -',
    [
      flag('--for <cluster>', 'print what goes into the guest, or the profiles for the management cluster')
        .choices(['guest', 'management'])
        .default('guest'),
      ...reportFlags(['yaml', 'json']),
    ],
  )
    .addArgument(clusterArgument({ required: true }))
    .action(lazily(async () => (await import('./convert.ts')).convert));

  command(
    'release',
    'uninstall from clusters, with or without the operator, and end no machine',
    'autoprovision release --all --dry-run',
    [
      booleanFlag('--all', 'every cluster that has an installation'),
      booleanFlag('--dry-run', 'say what would happen, and write nothing'),
      ...reportFlags(),
    ],
  )
    .addArgument(clusterArgument())
    .action(lazily(async () => (await import('./release.ts')).release));

  command(
    'bootstrap-server',
    "serve Azure's node bootstrapping API; the operator runs it beside Karpenter",
    'autoprovision bootstrap-server --data bootstrap.json --subscription $ID --resource-group demo --cluster-name demo',
    [
      flag('--listen <host:port>', 'a loopback address').default('127.0.0.1:8082'),
      ...[
        flag('--data <file>', 'the join data that the operator keeps current'),
        flag('--subscription <id>', "Karpenter's AZURE_SUBSCRIPTION_ID"),
        flag('--resource-group <name>', "Karpenter's ARM_RESOURCE_GROUP"),
        flag('--cluster-name <name>', "Karpenter's CLUSTER_NAME"),
      ].map((option) => option.makeOptionMandatory()),
    ],
  ).action(lazily(async () => (await import('./bootstrap-server.ts')).serveBootstrap));

  command(
    'sandbox',
    'run the operator on local clusters, and watch a node join',
    'autoprovision sandbox --once',
    [
      booleanFlag('--once', 'exit once the node has joined'),
      booleanFlag('--real', "run upstream's Karpenter against moto; needs Linux and Go"),
      flag('--provider <name>', 'whose Karpenter to show')
        .choices(['aws', 'azure', 'unbounded'])
        .default('aws'),
      flag('--nodes <kind>', 'what an instance boots; real kubelets need Linux')
        .choices(['stand-in', 'kubelet'])
        .default('stand-in'),
      flag('--state <folder>', 'keep everything here, and go on from it at the next start'),
      flag('--address <ip>', 'the loopback address of the API servers').default('127.0.0.1'),
      flag('--inside <part>', 'set by the sandbox itself, for what it runs in its namespaces')
        .choices(['gateway', 'node'])
        .hideHelp(),
    ],
  ).action(async ({ inside, ...flags }: SandboxFlags) => {
    if (inside === 'gateway') (await import('../sandbox/nodes/gateway.ts')).runGateway();
    else if (inside === 'node') await (await import('../sandbox/nodes/entrypoint.ts')).runNode();
    else await (await import('./sandbox.ts')).sandbox(flags);
  });

  return program;
}
