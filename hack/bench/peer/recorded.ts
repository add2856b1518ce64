/** HyperShift's karpenter-operator, as measured separately: see docs/performance.md. */
export const RECORDED = {
  burstMs: 38_100,
  burstCalls: 200,
  oneCsrMs: 109,
  injectionMs: 9.6,
  startMs: 3100,
  residentMiB: 78.5,
  privateMiB: 24.7,
  perThousandNodesMiB: 56,
};
