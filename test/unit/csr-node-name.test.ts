import { expect, test } from 'vitest';
import { apparentNodeName } from '../../src/approval/request.ts';
import { buildCsr } from '../../src/sandbox/servers/pki.ts';

// From 128 bytes on, DER spends a further byte on a length.
test.each([1, 115, 116, 243, 244, 253])('finds a node name of %i characters', async (length) => {
  const nodeName = 'n'.repeat(length);
  const { pem } = await buildCsr({ subject: `O=system:nodes, CN=system:node:${nodeName}` });
  expect(apparentNodeName(pem)).toBe(nodeName);
});

test('finds none in what is no request, or has no node name', async () => {
  expect(apparentNodeName('system:node:a')).toBe('');
  expect(apparentNodeName((await buildCsr({ subject: 'CN=somebody' })).pem)).toBe('');
});
