import parseDuration from 'parse-duration';
import type { EnvRule, EnvRules } from '../../contracts/provider.ts';
import { atLeast, neverTrue, oneOf } from '../../karpenter/crashes.ts';

const ONLY_ON_EKS = neverTrue('it works only on EKS');

const A_MINUTE_OR_MORE: EnvRule = {
  accepts(value) {
    // Karpenter ignores what Go cannot read as a duration, such as a number other than 0 without a unit.
    const isDuration = value === '0' || /^[-+]?[\d.][\d.hmnsuµ]*[hms]$/.test(value);
    return !isDuration || (parseDuration(value) ?? Infinity) >= 60_000;
  },
  must: 'be at least 1m',
};

const BOOLEAN: EnvRule = { accepts: (value) => /^(true|false)?$/i.test(value), must: 'be true or false' };

/** The values with which Karpenter for AWS, or the SDK in it, ends at its start. */
export const ENV_RULES: EnvRules = {
  EKS_CONTROL_PLANE: ONLY_ON_EKS,
  ENABLE_ZONAL_SHIFT: ONLY_ON_EKS,
  VM_MEMORY_OVERHEAD_PERCENT: atLeast(0),
  RESERVED_ENIS: atLeast(0),
  AMI_REFRESH_INTERVAL: A_MINUTE_OR_MORE,
  SUBNET_REFRESH_INTERVAL: A_MINUTE_OR_MORE,
  AWS_MAX_ATTEMPTS: { accepts: (value) => /^\d*$/.test(value), must: 'be a whole number' },
  AWS_RETRY_MODE: oneOf('', 'standard', 'adaptive'),
  AWS_DEFAULT_PROFILE: oneOf('', 'default'),
  AWS_USE_FIPS_ENDPOINT: BOOLEAN,
  AWS_USE_DUALSTACK_ENDPOINT: BOOLEAN,
};
