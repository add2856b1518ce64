import { readFileSync } from 'node:fs';
import { parse } from 'yaml';
import * as z from 'zod';
import type { Sandbox } from '../sandbox.ts';
import { requireLoopback } from '../servers/loopback.ts';
import { freePort, Program, type ProgramOptions } from '../servers/processes.ts';
import type { Launch, Workload } from '../stand-ins/workloads.ts';
import { Moto } from './moto.ts';
import { ensureRealPrograms, isolated, type RealPrograms } from './programs.ts';

const Environment = z.object({
  KUBECONFIG: z.string(),
  METRICS_PORT: z.coerce.number().default(8080),
  HEALTH_PROBE_PORT: z.coerce.number().default(8081),
});
const Kubeconfig = z.object({ clusters: z.array(z.object({ cluster: z.object({ server: z.string() }) })) });

export interface KarpenterProcess {
  /** That of its pod. */
  namespace: string;
  program: Program;
  metricsUrl: string;
}

/** Upstream's Karpenter for AWS and moto, in place of a sandbox's stand-ins for Karpenter and the cloud. */
export class RealKarpenter {
  readonly moto: Moto;
  /** Every process that was started, oldest first. */
  readonly processes: KarpenterProcess[] = [];
  readonly #programs: RealPrograms;
  readonly #onOutput: ProgramOptions['onOutput'];

  private constructor(programs: RealPrograms, moto: Moto, onOutput: ProgramOptions['onOutput']) {
    this.#onOutput = onOutput;
    this.#programs = programs;
    this.moto = moto;
  }

  /** Call it before the operator starts. */
  static async plugInto(sandbox: Sandbox, onOutput?: ProgramOptions['onOutput']): Promise<RealKarpenter> {
    const programs = await ensureRealPrograms();
    const real = new RealKarpenter(programs, await Moto.start(programs.python, sandbox.cloud), onOutput);
    sandbox.cloud.url = real.moto.url;
    sandbox.workloads.launcher = (launch) => real.launch(launch);
    return real;
  }

  /** Runs the pod's container as it is written, whatever its image, and resolves once /readyz answers. */
  async launch({ namespace, args, env, signal }: Launch): Promise<Workload> {
    const { KUBECONFIG, METRICS_PORT, HEALTH_PROBE_PORT } = Environment.parse(env);
    const { clusters } = Kubeconfig.parse(parse(readFileSync(KUBECONFIG, 'utf8')));
    const servers = [this.moto.url, ...clusters.map(({ cluster }) => cluster.server)];
    const [metricsPort, probePort] = [await freePort(), await freePort()];
    const ports = {
      outgoing: servers.map((url) => Number(new URL(requireLoopback(url)).port)),
      incoming: [
        [metricsPort, METRICS_PORT],
        [probePort, HEALTH_PROBE_PORT],
      ],
    };
    const command = isolated(ports, [this.#programs.karpenter, ...args]);
    const program = new Program(this.#programs.python, command, {
      name: 'karpenter',
      onOutput: this.#onOutput,
      env: {
        ...env,
        AWS_ENDPOINT_URL: this.moto.url,
        // The Go SDK builds its web identity client before it reads the general setting.
        AWS_ENDPOINT_URL_STS: this.moto.url,
        AWS_EC2_METADATA_DISABLED: 'true',
      },
    });
    this.processes.push({ namespace, program, metricsUrl: `http://127.0.0.1:${metricsPort}/metrics` });
    await program.waitUntil(
      async () => signal.aborted || (await fetch(`http://127.0.0.1:${probePort}/readyz`)).ok,
    );
    if (signal.aborted) await program.kill();
    signal.throwIfAborted();
    return program;
  }

  close(): Promise<void> {
    return this.moto.close();
  }
}
