export const OPEN_WINDOW = { schedule: '* * * * *', duration: '1h' };
/** It is half a day away. */
export const CLOSED_WINDOW = { schedule: `0 ${(new Date().getUTCHours() + 12) % 24} * * *`, duration: '1h' };

/** The body of a ConfigMap that `nodes.config` can name. */
export function machineConfig(name: string): { data: { config: string } } {
  const config = JSON.stringify({
    apiVersion: 'machineconfiguration.openshift.io/v1',
    kind: 'MachineConfig',
    metadata: { name },
    spec: { config: { ignition: { version: '3.2.0' } } },
  });
  return { data: { config } };
}
