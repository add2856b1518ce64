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

export const registrationSeconds = new Histogram({
  name: 'autoprovision_node_registration_seconds',
  help: "From a machine's launch, by the cloud's record, to the registration of its Node.",
  buckets: [15, 30, 60, 90, 120, 180, 240, 300, 450, 600, 900],
});
