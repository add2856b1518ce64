export function runsInPod(): boolean {
  return Boolean(process.env.KUBERNETES_SERVICE_HOST);
}
