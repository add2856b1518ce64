import { expect, test } from 'vitest';
import { DrainedPod, OtherNode, whyNoRoom } from './drain-room.ts';

const node = (spec = {}, status = 'True') =>
  OtherNode.parse({ spec, status: { conditions: [{ type: 'Ready', status }] } });
const taint = (effect = 'NoSchedule', key = 'infra') => ({ key, value: 'yes', effect });
const tainted = (...taints) => node({ taints });
const pod = (tolerations = [], metadata = {}, phase = 'Running') =>
  DrainedPod.parse({
    metadata: { namespace: 'shop', name: 'web', ...metadata },
    spec: { tolerations },
    status: { phase },
  });
const exists = (key = 'infra', more = {}) => ({ key, operator: 'Exists', ...more });
const infra = [tainted(taint())];

test.each([
  ['a plain node', [node()], [pod()]],
  ['a plain node beside a tainted one', [...infra, node()], [pod()]],
  ['a taint that is only a preference', [tainted(taint('PreferNoSchedule'))], [pod()]],
  [
    'a node that has only just become Ready',
    [tainted(taint('NoSchedule', 'node.kubernetes.io/not-ready'))],
    [pod()],
  ],
  ['a taint that is tolerated by key', infra, [pod([exists()])]],
  ['a taint that is tolerated by value', infra, [pod([taint()])]],
  ['a pod that tolerates everything', [tainted(taint(), taint('NoExecute', 'b'))], [pod([exists('')])]],
  [
    'a node for each pod',
    [...infra, tainted(taint('NoSchedule', 'b'))],
    [pod([exists()]), pod([exists('b')])],
  ],
  ['no pod to evict', infra, []],
  ["a DaemonSet's pod", infra, [pod([], { ownerReferences: [{ kind: 'DaemonSet' }] })]],
  ['a static pod', infra, [pod([], { ownerReferences: [{ kind: 'Node' }] })]],
  ['pods that are over', infra, [pod([], {}, 'Succeeded'), pod([], { deletionTimestamp: 'now' })]],
])('a drain goes on with %s', (_what, nodes, pods) => {
  expect(whyNoRoom(nodes, pods)).toBeUndefined();
});

test.each([
  ['no node', [], []],
  ['a node that is not Ready', [node({}, 'False')], [pod([exists('')])]],
  ['a cordoned node', [node({ unschedulable: true })], [pod()]],
  ['a NoSchedule taint', infra, [pod()]],
  ['a NoExecute taint', [tainted(taint('NoExecute'))], [pod()]],
  ['a toleration of another value', infra, [pod([{ key: 'infra', value: 'no' }])]],
  ['a toleration of another effect', infra, [pod([exists('infra', { effect: 'NoExecute' })])]],
  [
    'a toleration that runs out',
    [tainted(taint('NoExecute'))],
    [pod([exists('infra', { tolerationSeconds: 60 })])],
  ],
  ['one of two taints tolerated', [tainted(taint(), taint('NoSchedule', 'b'))], [pod([exists()])]],
  ['one of two pods tolerating', infra, [pod([exists()]), pod()]],
])('a drain waits with %s', (_what, nodes, pods) => {
  expect(whyNoRoom(nodes, pods)).toContain('the drain waits');
});
