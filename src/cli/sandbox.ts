import { constants } from 'node:os';
import { shutDown } from '../sandbox/servers/processes.ts';
import { tour, type TourOptions } from '../sandbox/tour/tour.ts';
import { messageOf } from '../util/errors.ts';

export interface SandboxFlags extends TourOptions {
  inside?: 'gateway' | 'node';
}

export async function sandbox(options: TourOptions): Promise<void> {
  const { once } = options;
  const interrupted = new Promise<number>((resolve) => {
    // The handlers stay, because npm passes on a Ctrl-C that has already reached us.
    for (const signal of ['SIGINT', 'SIGTERM'] as const) {
      process.on(signal, () => resolve(once ? 128 + constants.signals[signal] : 0));
    }
  });
  const exitCode = await Promise.race([tour(options).then(() => 0), interrupted]).catch((error: unknown) => {
    console.error(`error: ${messageOf(error)}`);
    return 1;
  });
  await shutDown();
  // The stand-ins, or a start-up that was cut short, would keep the process alive.
  process.exit(exitCode);
}
