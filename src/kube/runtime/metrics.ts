import { Counter, Gauge } from 'prom-client';

export const watchFailures = new Counter({
  name: 'autoprovision_watch_failures_total',
  help: 'Lists and watches that failed, on the management cluster and in guests.',
  labelNames: ['resource'],
});

export const failingWatches = new Gauge({
  name: 'autoprovision_watches_failing',
  help: 'Watches that are not following their API server now.',
  labelNames: ['resource'],
});
