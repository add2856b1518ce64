import { Counter } from 'prom-client';

export const cloudCalls = new Counter({
  name: 'autoprovision_cloud_calls_total',
  help: "The operator's own calls to clouds. All pages and retries of a call count as one.",
  labelNames: ['action', 'result'],
});
