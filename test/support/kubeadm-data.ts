import { createHash } from 'node:crypto';
import {
  cloudConfigData,
  ignitionData,
  joinText,
} from '../../src/sandbox/stand-ins/cluster-api/worker-data.ts';

export const TOKEN = 'abcdef.0123456789abcdef';

export function joinConfiguration(nodeRegistration: object = {}, version?: string): string {
  const discovery = { bootstrapToken: { apiServerEndpoint: 'api.example:6443', token: TOKEN } };
  const join = { discovery, nodeRegistration };
  return joinText(join, version);
}

export function cloudConfig(join = joinConfiguration(), content = 'hello'): string {
  return cloudConfigData(join, [{ path: '/etc/filler', content }], ['echo {{ v1.instance_id }}']);
}

export function ignitionV2(join = joinConfiguration(), content = 'hello'): string {
  return ignitionData(join, [{ path: '/etc/filler', content }]);
}

/** Lines that hardly compress, the same on every call. */
export function noise(bytes: number): string {
  const stream = createHash('shake256', { outputLength: Math.ceil((bytes * 3) / 4) }).digest('base64');
  return stream.replace(/.{76}/g, '$&\n').slice(0, bytes).trimEnd();
}
