import { Counter, Histogram } from 'prom-client';

export const verdicts = new Counter({
  name: 'autoprovision_csr_verdicts_total',
  help: 'Kubelet CSRs that were approved, or left pending for a reason.',
  labelNames: ['verdict'],
});

export const approvalSeconds = new Histogram({
  name: 'autoprovision_csr_approval_seconds',
  help: 'From first seeing a CSR to its approval.',
  labelNames: ['kind'],
  buckets: [0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 300],
});
