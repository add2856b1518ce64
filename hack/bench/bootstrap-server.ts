import { askBootstrapServer, provisionValues } from '../../src/sandbox/stand-ins/azure/request.ts';
import { serve, serverOptions, startSidecar } from '../../test/support/azure.ts';
import { cloudConfig, joinConfiguration, noise } from '../../test/support/kubeadm-data.ts';
import { median, timed, type Row } from './results.ts';
import { memoryOf } from './usage.ts';

const REQUESTS = 1000;
const SAMPLE_EVERY = 50;

/** Azure's sidecar, from its first request on, with 8 KiB of join data and as many labels as Karpenter sends. */
export async function bootstrapServerRows(): Promise<Row[]> {
  const options = serverOptions();
  serve(options, { userData: cloudConfig(joinConfiguration(), noise(8 * 1024)) });
  const { sidecar, url } = await startSidecar(options);
  const labels = Array.from(
    { length: 30 },
    (_, index) => [`kubernetes.azure.com/label-${index}`, 'value'] as const,
  );
  const times: number[] = [];
  const sizes: number[] = [];
  for (let index = 0; index < REQUESTS; index += 1) {
    const values = provisionValues({
      customNodeLabels: Object.fromEntries(labels),
      nodeTaints: [`request=${index}:NoSchedule`],
      customLinuxOSConfig: { sysctls: { vmMaxMapCount: 262_144 } },
    });
    const ask = async (): Promise<void> => {
      // Karpenter opens a connection for each launch.
      const { status } = await askBootstrapServer(url, values, { agent: false });
      if (status !== 200) throw new Error(`the bootstrap server answers ${status}`);
    };
    times.push(await timed(ask));
    if (index % SAMPLE_EVERY === SAMPLE_EVERY - 1) {
      sizes.push(memoryOf(sidecar).residentMiB);
    }
  }
  await sidecar.stop();
  return [
    {
      measure: `Bootstrap server: p50 of ${REQUESTS} requests`,
      ours: median(times),
      unit: 'ms',
      target: { atMost: 5 },
    },
    {
      measure: 'Bootstrap server: most memory in that time',
      ours: Math.max(...sizes),
      unit: 'MiB',
      target: { atMost: 70 },
    },
  ];
}
