// The whole life of a cluster under each source of the gate. Karpenter and Unleash's answers are stand-ins.
import { createServer } from 'node:http';
import { afterAll, expect, test } from 'vitest';
import { closeServer, listenOnLoopback } from '../../src/sandbox/servers/loopback.ts';
import { useSandbox } from '../support/sandbox.ts';
import { ON, Served, setPolicy } from '../support/served.ts';

const sandbox = await useSandbox({ controllers: false });
let flagIsOn = false;
const unleash = createServer((_request, response) => {
  const features = [{ name: 'Autoprovision', enabled: flagIsOn, strategies: [] }];
  response.setHeader('content-type', 'application/json').end(JSON.stringify({ version: 2, features }));
});
const unleashUrl = `http://${await listenOnLoopback(unleash)}/api`;
afterAll(() => closeServer(unleash));

const gate = (enabled) => ({ featureGates: { Autoprovision: enabled } });

/** Each sets its value, and gives the flags that the operator then needs. */
const sources = {
  'feature-set': (enabled) => [`--feature-set=${enabled ? 'TechPreviewNoUpgrade' : 'Default'}`],
  flag: (enabled) => [`--feature-gates=Autoprovision=${enabled}`],
  unleash(enabled) {
    flagIsOn = enabled;
    return [`--unleash-url=${unleashUrl}`];
  },
  async policy(enabled, { tenant }) {
    await setPolicy(sandbox, 'gate', { ...gate(enabled), namespaces: [tenant.namespace] });
    return [];
  },
  async override(enabled, served) {
    await served.override(gate(enabled));
    return [];
  },
};

test.each(Object.entries(sources))(
  'on, off by %s, a restart and a deletion leave no instance',
  async (name, set) => {
    const served = await Served.add(sandbox, { name, namespace: name });
    await sandbox.install();
    await setPolicy(sandbox, 'role', { aws: ON.aws });
    let operator = await sandbox.startOperator({ args: await set(true, served) });
    await served.ready();
    expect((await served.status()).gate.source).toContain(name);
    const nodes = await served.addNodes(1);

    const args = await set(false, served);
    for (let restart = 0; restart < 2; restart += 1) {
      await operator.stop();
      operator = await sandbox.startOperator({ args });
      await served.inPhase('Paused', 'NodesRetained');
    }
    expect(served.instances()).toEqual(nodes);

    await served.tenant.delete();
    await expect.poll(() => served.tenant.exists()).toBe(false);
    expect(served.instances()).toEqual([]);
    await operator.stop();
  },
);
