// Tells a kubeadm node which EC2 instance it is: Karpenter finds its nodes by provider id.
import { JOIN_FILES, JOIN_UNIT, register } from '../../bootstrap/kubeadm.ts';
import type { Delivery } from '../../contracts/provider.ts';
import type { UserData } from '../../contracts/userdata.ts';

export const MAX_USER_DATA_BYTES = 16_384;

const SCRIPT_PATH = '/etc/autoprovision/identify.sh';

/** Ignition has no templates, so the machine fills in the join configuration before kubeadm reads it. */
const IDENTIFY_SCRIPT = `set -eu
ask() { curl --silent --show-error --fail --noproxy '*' --retry 30 --retry-delay 2 --retry-connrefused "$@"; }
service=http://169.254.169.254/latest
token=$(ask -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 300' "$service/api/token")
fact() { ask -H "X-aws-ec2-metadata-token: $token" "$service/meta-data/$1"; }
zone=$(fact placement/availability-zone)
id=$(fact instance-id)
names=$(fact local-hostname)
sed -i -e "s|@EC2_PROVIDER_ID@|aws:///$zone/$id|" -e "s|@EC2_NODE_NAME@|\${names%% *}|" "$1"
`;

export const delivery: Delivery = { limitBytes: MAX_USER_DATA_BYTES, complete };

function complete(userData: UserData): UserData {
  if (userData.format === 'cloud-init') {
    return register(userData, {
      defaultName: '{{ ds.meta_data.local_hostname.split()[0] }}',
      defaultProviderID: 'aws:///{{ v1.availability_zone }}/{{ v1.instance_id }}',
    });
  }
  const contents = [
    ...['[Unit]', 'Wants=network-online.target', 'After=network-online.target'],
    ...['[Service]', `ExecStartPre=/bin/sh ${SCRIPT_PATH} ${JOIN_FILES.ignition}`, ''],
  ].join('\n');
  return register(userData, { defaultName: '@EC2_NODE_NAME@', defaultProviderID: '@EC2_PROVIDER_ID@' }).add({
    files: [{ path: SCRIPT_PATH, content: IDENTIFY_SCRIPT, mode: 0o644 }],
    units: [{ name: JOIN_UNIT, dropins: [{ name: 'autoprovision.conf', contents }] }],
  });
}
