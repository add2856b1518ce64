// Shows that the checker can fail: for each invariant, an operator that is broken on purpose must be caught.
import { cp, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { isTrue } from '../../src/kube/objects/metadata.ts';
import { run, scratchFolder } from '../../src/sandbox/servers/processes.ts';
import { waitFor } from '../../src/sandbox/servers/wait.ts';
import { packagePath } from '../../src/util/package-files.ts';
import { mistypedPin, tokensDie } from './accidents-launch.ts';
import { demandPastLimit } from './accidents-limits.ts';
import { changeOutsideWindow } from './accidents-windows.ts';
import { STRADDLE_MS, type Invariant } from './checker.ts';
import { converge } from './converge.ts';
import { forge } from './requests.ts';
import { playStaged } from './staged.ts';
import type { Subject } from './subject.ts';
import type { World } from './world.ts';

export interface Mutant {
  invariant: Invariant;
  fault: string;
  file: string;
  /** `code` is run just before this text, which must occur in the file exactly once. */
  before: string;
  code: string;
  /** The steps that bring the fault out. */
  provoke(world: World, subject: Subject): Promise<unknown>;
}

export const MUTANTS: Mutant[] = [
  {
    invariant: 'no node ends without a cause',
    fault: 'it drains whenever the gate is off',
    file: 'src/cluster/decide/phase.ts',
    before: 'if (!asksForDrain)',
    code: "return decide('drain', 'Draining', off)",
    provoke: (world, subject) => world.setOverride(subject, { gate: false }),
  },
  {
    invariant: 'no node drifts without a cause',
    fault: 'it writes a new token without shielding claims',
    file: 'src/providers/aws/nodeclass/rotation.ts',
    before: 'if (spec.userData === wanted.userData &&',
    code: "return { action: 'write', rotation }",
    provoke: async (_world: World, subject: Subject): Promise<void> => {
      await sleep(STRADDLE_MS);
      await subject.platform.rotateTokens();
      // The classes hold the new token a moment before any claim shows it.
      await waitFor('a claim to drift', () =>
        subject.claims.some(({ status }) => isTrue(status.conditions, 'Drifted')),
      );
    },
  },
  {
    invariant: 'no node is replaced outside a window',
    fault: 'it defers no replacement',
    file: 'src/cluster/steps/rollout.ts',
    before: 'const isHeld = runtime.record.heldRollout',
    code: 'return { isDeferred: false, isDue: true }',
    provoke: (world, subject) => playStaged(world, subject, changeOutsideWindow),
  },
  {
    invariant: 'no tenant object is deleted',
    fault: "it deletes the tenant's NodePool when it removes Karpenter",
    file: 'src/cluster/steps/removal.ts',
    before: 'await runtime.handle.removeObjects(guest)',
    code: "await guest?.client.request('DELETE', '/apis/karpenter.sh/v1/nodepools/own')",
    provoke: (world, subject) => world.setOverride(subject, { gate: false, whenDisabled: 'Drain' }),
  },
  {
    invariant: 'no unsupported approval',
    fault: "it does not compare a request's names with the cloud's record",
    file: 'src/approval/verdict.ts',
    before: 'const unknown = unknownName(',
    code: 'return undefined',
    provoke: async (world: World, subject: Subject): Promise<void> => {
      await forge(world, subject, 'a further address');
      await world.lull();
      await subject.addPod('default');
    },
  },
  {
    invariant: 'no machine is launched that cannot join',
    fault: 'it opens a class that has no userdata',
    file: 'src/cluster/decide/launch-gate.ts',
    before: 'if (launchError) return closed(launchError)',
    code: "return { launches: 'open', canReplace: true }",
    provoke: (world, subject) => playStaged(world, subject, mistypedPin),
  },
  {
    invariant: 'no machine is launched that cannot join',
    fault: 'it leaves a class open when its token has died',
    file: 'src/providers/aws/nodeclass/state.ts',
    before: 'if (tokenExpiresAt === undefined)',
    code: 'return state',
    provoke: (world, subject) => playStaged(world, subject, tokensDie),
  },
  {
    invariant: 'no node joins over a limit',
    fault: 'it finds room for every machine',
    file: 'src/contracts/capacity.ts',
    before: 'return RESOURCES.find(',
    code: 'return undefined',
    provoke: (world, subject) => playStaged(world, subject, demandPastLimit),
  },
  {
    invariant: 'a deleted cluster leaves no machine',
    fault: 'it lets go without asking the cloud',
    file: 'src/cluster/deletion/execute.ts',
    before: 'const facts = await observe(context, cloud)',
    code: 'return finishRemoval(context)',
    provoke: (world, subject) => world.deleteCluster(subject),
  },
  {
    invariant: 'every cluster converges',
    fault: 'it never stops Karpenter',
    file: 'src/cluster/runtime/karpenter.ts',
    before: 'if (this.#hasStoppedInPass) return',
    code: 'return',
    provoke: async (world: World, subject: Subject): Promise<void> => {
      await world.setOverride(subject, { suspend: true });
      // From then on, a sound operator's Karpenter is gone within a moment.
      await waitFor(
        'the phase Paused',
        async () => (await subject.provisioner())?.status?.phase === 'Paused',
      );
      await converge(world, { patienceMs: 5000 });
    },
  },
];

/** One build with every fault in it, of which the variable MUTANT switches one on. Resolves to its path. */
export async function buildMutants(): Promise<string> {
  const folder = scratchFolder('mutants');
  for (const copied of ['src', 'package.json', 'tsconfig.json'])
    await cp(packagePath(copied), join(folder, copied), { recursive: true });
  for (const linked of ['assets', 'featuregates', 'node_modules'])
    await symlink(packagePath(linked), join(folder, linked));

  for (const { fault, file, before, code } of MUTANTS) {
    const parts = (await readFile(join(folder, file), 'utf8')).split(before);
    if (parts.length !== 2)
      throw new Error(`a mutation no longer applies: ${file} must have "${before}" exactly once`);
    const inserted = `if (process.env.MUTANT === ${JSON.stringify(fault)}) ${code};\n`;
    await writeFile(join(folder, file), parts.join(inserted + before));
  }
  await run(process.execPath, [packagePath('hack/build.js')], { cwd: folder });
  return join(folder, 'dist/autoprovision.js');
}
