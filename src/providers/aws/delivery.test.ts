import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import { ignitionV2 } from '../../../test/support/kubeadm-data.ts';
import { readUserData } from '../../bootstrap/userdata.ts';
import { delivery } from './delivery.ts';

/** A shell function, which wins over any real curl: nothing leaves the process. */
const CURL = `curl() {
  case "$*" in
    *PUT*/api/token) echo session ;;
    *'token: session'*/availability-zone) echo us-east-1a ;;
    *'token: session'*/instance-id) echo i-1 ;;
    *'token: session'*/local-hostname) echo ip-1.ec2.internal ip-1.example ;;
    *) return 22 ;;
  esac
}
`;

test("under Ignition, a script gives kubeadm the machine's name and provider id", () => {
  const folder = mkdtempSync(join(tmpdir(), 'identify-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const userData = delivery.complete(readUserData(ignitionV2()));
  const path = join(folder, 'kubeadm.yml');
  writeFileSync(path, userData.file('/etc/kubeadm.yml').content);

  execFileSync('sh', ['-c', CURL + userData.file('/etc/autoprovision/identify.sh').content, 'sh', path]);
  expect(parse(readFileSync(path, 'utf8')).nodeRegistration).toMatchObject({
    name: 'ip-1.ec2.internal',
    kubeletExtraArgs: [{ name: 'provider-id', value: 'aws:///us-east-1a/i-1' }],
  });
});
