/** The security context of every container that we run. */
export const CONFINED = {
  allowPrivilegeEscalation: false,
  readOnlyRootFilesystem: true,
  capabilities: { drop: ['ALL'] },
};

/** A topology spread constraint that never keeps a pod from being scheduled. */
export function spreadOver(topologyKey: string, matchLabels: Record<string, string>): object {
  return { topologyKey, maxSkew: 1, whenUnsatisfiable: 'ScheduleAnyway', labelSelector: { matchLabels } };
}

/** Escapes a container's argument or variable, in which Kubernetes expands $(NAME) and reads $$ as $. */
export function literal(text: string): string {
  return text.split('$').join('$$');
}

export function runsInPod(): boolean {
  return Boolean(process.env.KUBERNETES_SERVICE_HOST);
}
