import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { readProposal } from './proposal.ts';

const POLICY = `apiVersion: autoprovision.dev/v1alpha1
kind: AutoprovisionPolicy
metadata:
  name: canary
spec:
  percent: 5
`;
const read = (text: string) => readProposal([{ name: 'file', text }]);
const withSpec = (line: string) => `${POLICY}  ${line}\n`;

test.each(
  Object.entries({
    CRLF: POLICY.replaceAll('\n', '\r\n'),
    BOM: `\ufeff${POLICY}`,
    'comments and empty documents': `---\n# one\n---\n${POLICY}---\n`,
    JSON: JSON.stringify(parse(POLICY), null, '\t'),
    List: JSON.stringify({ apiVersion: 'v1', kind: 'List', items: [parse(POLICY)] }),
    'a field without a value': withSpec('selector:'),
    'what the server adds': `${POLICY.replace('  name:', '  uid: a\n  generation: 2\n  name:')}status: {matched: 1}`,
    'an earlier copy': `${POLICY.replace('5', '50')}---\n${POLICY}`,
  }),
)('reads the same policy with %s', (_form, text) => {
  expect(read(text)).toEqual({ policies: new Map([['canary', { percent: 5 }]]), overrides: new Map() });
});

const OVERRIDE = POLICY.replace('AutoprovisionPolicy', 'Autoprovisioner');

test.each([
  [withSpec('selecter: {}'), 'file: AutoprovisionPolicy canary: unknown field spec.selecter'],
  [withSpec('nodes: {config: [{name: a, key: b}]}'), 'unknown field spec.nodes.config.0.key'],
  [POLICY.replace('spec', 'specs'), 'unknown field specs'],
  [POLICY.replace('5', '101'), 'spec.percent: Too big'],
  [withSpec('aws: {roleARN: "arn:aws:iam::111122223333:role/${infra}"}'), 'spec.aws.roleARN'],
  [withSpec('selector: {matchExpressions: [{key: a, operator: In}]}'), 'In and NotIn need values'],
  [POLICY.replace('v1alpha1', 'v1'), 'apiVersion'],
  [POLICY.replace('AutoprovisionPolicy', 'ConfigMap'), 'ConfigMap canary: only an AutoprovisionPolicy'],
  [OVERRIDE, "metadata.namespace: give the hosted cluster's namespace"],
  [OVERRIDE.replace('  name:', '  namespace: a\n  name:'), 'unknown field spec.percent'],
  [withSpec('percent: 6'), 'file: line 7'],
  ['just text', 'not a Kubernetes object'],
  ['# nothing\n', 'there is no AutoprovisionPolicy'],
])('refuses input %# with the cause', (text, cause) => {
  expect(() => read(text)).toThrow(cause);
});
