// A unit test holds the operator to these tables, and an end-to-end test holds the tables to the real Karpenter.

/** Each of these ends Karpenter for AWS at its start. */
export const CRASHING = [
  ['EKS_CONTROL_PLANE', 'true'],
  ['ENABLE_ZONAL_SHIFT', '1'],
  ['LOG_LEVEL', 'warn'],
  ['LOG_OUTPUT_PATHS', '/var/log/karpenter/out.log'],
  ['LOG_ERROR_OUTPUT_PATHS', ''],
  ['PREFERENCE_POLICY', 'ignore'],
  ['MIN_VALUES_POLICY', ''],
  ['KUBE_CLIENT_BURST', '0'],
  ['FEATURE_GATES', 'NodeRepair'],
  ['FEATURE_GATES', 'NodeRepair=yes'],
  ['GOMEMLIMIT', '512Mi'],
  ['VM_MEMORY_OVERHEAD_PERCENT', '-0.1'],
  ['RESERVED_ENIS', '-1'],
  ['AMI_REFRESH_INTERVAL', '59s'],
  ['SUBNET_REFRESH_INTERVAL', '0'],
  ['AWS_MAX_ATTEMPTS', 'many'],
  ['AWS_RETRY_MODE', 'legacy'],
  ['AWS_DEFAULT_PROFILE', 'other'],
  ['AWS_USE_FIPS_ENDPOINT', '1'],
  ['AWS_USE_DUALSTACK_ENDPOINT', 'yes'],
];

/** It starts with all of these. It falls back on its default for some. */
export const HARMLESS = {
  EKS_CONTROL_PLANE: 'false',
  ENABLE_ZONAL_SHIFT: 'yes',
  LOG_LEVEL: '',
  LOG_OUTPUT_PATHS: 'stdout,/dev/null',
  PREFERENCE_POLICY: 'Ignore',
  MIN_VALUES_POLICY: 'BestEffort',
  KUBE_CLIENT_BURST: 'many',
  FEATURE_GATES:
    'NodeRepair=True, NodeOverlay=1,StaticCapacity=t,SpotToSpotConsolidation=true,Unknown=false,',
  GOMEMLIMIT: '512MiB',
  MEMORY_LIMIT: '1Gi',
  VM_MEMORY_OVERHEAD_PERCENT: '0',
  AMI_REFRESH_INTERVAL: '0h1m30s',
  SUBNET_REFRESH_INTERVAL: '30',
  AWS_MAX_ATTEMPTS: '5',
  AWS_RETRY_MODE: 'adaptive',
  AWS_USE_FIPS_ENDPOINT: 'False',
};
