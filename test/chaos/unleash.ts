import { createServer } from 'node:http';
import { closeServer, listenOnLoopback } from '../../src/sandbox/servers/loopback.ts';

export const OUTAGES = ['503', '401', 'hang-up', 'empty list'] as const;

/** A stand-in for Unleash's client API, with one flag. */
export class UnleashStandIn {
  url = '';
  /** Undefined while the flag is archived. */
  enabled: boolean | undefined;
  outage: (typeof OUTAGES)[number] | undefined;
  failedPolls = 0;
  readonly #server = createServer((_request, response) => {
    const { enabled, outage } = this;
    if (outage) this.failedPolls += 1;
    const flag = enabled === undefined ? [] : [{ name: 'Autoprovision', enabled, strategies: [] }];
    const features = outage ? [] : [{ name: 'Unrelated', enabled: true }, ...flag];
    if (outage === 'hang-up') response.destroy();
    else response.writeHead(Number(outage) || 200).end(JSON.stringify({ version: 2, features }));
  });

  static async start(): Promise<UnleashStandIn> {
    const unleash = new UnleashStandIn();
    unleash.url = `http://${await listenOnLoopback(unleash.#server)}/api`;
    return unleash;
  }

  close(): void {
    closeServer(this.#server);
  }
}
