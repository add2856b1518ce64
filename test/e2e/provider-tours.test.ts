import { expect, test } from 'vitest';
import { Command } from '../../src/sandbox/servers/operator.ts';

test.each([
  ['azure', /bootstrap server.*serving CSR: DNS:aks-general-.*has joined/s],
  ['unbounded', /MachineAllocation nodeclaim-.*has joined/s],
])('`sandbox --provider %s` follows a pod to its node', async (provider, story) => {
  const { exited } = new Command(['sandbox', '--once', `--provider=${provider}`], { env: process.env });
  expect(await exited).toMatchObject({ code: 0, stdout: expect.stringMatching(story) });
});
