import { Command, type Option } from 'commander';
import manifest from '../../package.json' with { type: 'json' };
import { booleanFlag, clusterFlags, flag, operatorFlags } from './flags.ts';
import type { ManifestsFlags } from './manifests.ts';
import type { RunFlags } from './run.ts';

/** The command line. Each command's code is loaded only when it runs. */
export function buildProgram(): Command {
  const program = new Command('autoprovision').description(manifest.description).version(manifest.version);
  const command = (syntax: string, description: string, example: string, flags: Option[]): Command => {
    const added = program.command(syntax).description(description);
    for (const option of flags) added.addOption(option);
    return added.addHelpText('after', `\nExample:\n  ${example}`);
  };

  command('run', 'run the operator', 'autoprovision run --feature-gates Autoprovision=true', [
    ...clusterFlags(),
    ...operatorFlags(),
  ]).action(async (flags: RunFlags) => (await import('./run.ts')).run(flags));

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
  ).action(async (flags: ManifestsFlags) => (await import('./manifests.ts')).manifests(flags));

  command(
    'sandbox',
    'run the operator on local clusters, and watch a node join',
    'autoprovision sandbox --once',
    [booleanFlag('--once', 'exit once the node has joined')],
  ).action(async (flags: { once: boolean }) => (await import('./sandbox.ts')).sandbox(flags));

  return program;
}
