// Objects on both sides of every rule and pattern in Karpenter's CRDs.
// A row is a field, the values that are accepted there, and those that are refused. `undefined` removes the field.
export type Row = [path: string, accepted: unknown[], refused: unknown[]];

export interface Kind {
  /** A valid object, with a valid status. */
  base: { apiVersion: string; kind: string; spec: object; status: object };
  create: Row[];
  update: Row[];
  status: Row[];
}

const nodeClassRef = { group: 'karpenter.k8s.aws', kind: 'EC2NodeClass', name: 'default' };
const condition = {
  type: 'Ready',
  status: 'True',
  reason: 'Ready',
  message: '',
  lastTransitionTime: '2026-01-01T00:00:00Z',
};
const arch = { key: 'kubernetes.io/arch', operator: 'In', values: ['amd64'] };
const machine = { nodeClassRef, requirements: [arch] };

const quantities = [{ cpu: 1 }, { cpu: '100m' }, { memory: '1.5Gi' }, { cpu: '1e3' }, { cpu: '-.5' }];
const notQuantities = [{ cpu: 'many' }, { cpu: '' }, { memory: '1GB' }, { cpu: 1.5 }, { cpu: true }];
const freeKeys = [
  'team',
  'example.com/team',
  'karpenter.sh/capacity-type',
  'karpenter.sh.example.com/a',
  'example.com/karpenter.sh',
];
const coreKeys = [
  'karpenter.sh/x',
  'karpenter.sh',
  'a.karpenter.sh/x',
  'mykarpenter.sh/x',
  'kubernetes.io/hostname',
];
const awsKeys = ['karpenter.k8s.aws/x', 'a.karpenter.k8s.aws/instance-cpu'];
const malformedKeys = ['', '-a', 'a/', 'A.com/b', 'a/b/c', 'a b', 'a'.repeat(317)];

function repeat(count: number, make: (index: number) => unknown): unknown[] {
  return Array.from({ length: count }, (_, index) => make(index));
}

function keyed(keys: string[], value = 'x'): object[] {
  return keys.map((key) => ({ [key]: value }));
}

function conditionRows(reasonNeeded: boolean): Row[] {
  const bare = ['', undefined];
  return [
    ['status.conditions.0.type', ['example.com/Ready'], ['not ready', '', undefined]],
    ['status.conditions.0.status', ['Unknown'], ['Maybe']],
    [
      'status.conditions.0.reason',
      ['A_b:c,d', ...(reasonNeeded ? [] : bare)],
      ['1a', 'a,', ...(reasonNeeded ? bare : [])],
    ],
    ['status.conditions.0.lastTransitionTime', [], ['yesterday']],
    ['status.conditions.0.observedGeneration', [0], [-1]],
  ];
}

function requirementRows(at: string): Row[] {
  const using = (operator: string, ...lists: (string[] | undefined)[]) =>
    lists.map((values) => ({ key: 'a', operator, values }));
  return [
    [at, [[], repeat(100, () => arch)], [undefined, repeat(101, () => arch)]],
    [`${at}.0.key`, freeKeys, [...coreKeys, ...malformedKeys, undefined]],
    [`${at}.0`, using('In', ['not a label'], ['a'.repeat(64)]), using('In', [], undefined)],
    [`${at}.0`, [...using('Exists', undefined, ['a']), ...using('DoesNotExist', [])], using('Near', ['a'])],
    ...['Gt', 'Gte', 'Lt', 'Lte'].map((operator): Row => [
      `${at}.0`,
      using(operator, ['0'], ['12'], ['+1']),
      using(operator, ['-1'], ['a'], ['1.5'], ['1', '2'], [], undefined),
    ]),
  ];
}

function machineRows(at: string): Row[] {
  const taint = { key: 'example.com/a', effect: 'NoSchedule' };
  const taints = (...changes: object[]) => changes.map((change) => [{ ...taint, ...change }]);
  return [
    ...requirementRows(`${at}.requirements`),
    [`${at}.requirements.0.key`, ['karpenter.k8s.aws/instance-cpu'], awsKeys],
    [`${at}.requirements.0.minValues`, [1], [0, 2]],
    [
      `${at}.requirements.0`,
      [
        { key: 'a', operator: 'NotIn' },
        { key: 'a', operator: 'Exists', minValues: 50 },
      ],
      [
        { key: 'a', operator: 'Exists', minValues: 51 },
        { key: 'a', operator: 'In', minValues: 1 },
      ],
    ],
    [`${at}.nodeClassRef.group`, ['other'], ['', 'a/v1', undefined]],
    [`${at}.nodeClassRef.kind`, ['Other'], ['', undefined]],
    [`${at}.nodeClassRef.name`, ['other'], ['', undefined]],
    [`${at}.expireAfter`, ['Never', '1h30m5s', '0s'], ['never', '1d', '5', '', '1hNever']],
    [`${at}.terminationGracePeriod`, ['48h', '1s1h'], ['Never', '-1s']],
    ...['taints', 'startupTaints'].map((field): Row => [
      `${at}.${field}`,
      taints({}, { value: 'a.b/c' }, { effect: 'NoExecute', timeAdded: '2026-01-01T00:00:00Z' }),
      taints({ key: '' }, { key: 'a b' }, { value: '' }, { effect: 'Never' }, { effect: undefined }),
    ]),
  ];
}

function budgets(field: string, values: unknown[], rest = {}): unknown[] {
  return values.map((value) => [{ ...rest, [field]: value }]);
}

const pool = { template: { spec: machine } };
const fixedPool = { ...pool, replicas: 2 };
const BUDGETS = 'spec.disruption.budgets';

const NodePool: Kind = {
  base: {
    apiVersion: 'karpenter.sh/v1',
    kind: 'NodePool',
    spec: { ...pool, disruption: { consolidateAfter: '1m' } },
    status: { conditions: [condition] },
  },
  create: [
    ...machineRows('spec.template.spec'),
    ['spec', [pool], [undefined, {}]],
    ['spec.template.spec.requirements.0.key', [], ['karpenter.sh/nodepool']],
    [
      'spec.template.metadata.labels',
      keyed([...freeKeys, 'karpenter.k8s.aws/instance-cpu', '/karpenter.sh', '']),
      keyed([...coreKeys, ...awsKeys, 'karpenter.sh/nodepool']),
    ],
    ['spec.template.metadata.labels.a', ['', 'a_b.C', 'a'.repeat(63)], ['a b', 'a-', 'a'.repeat(64)]],
    ['spec.template.metadata.annotations', [{ 'karpenter.sh/do-not-disrupt': 'true' }], [{ a: 1 }]],
    ['spec.limits', quantities, notQuantities],
    ['spec.weight', [1, 100], [0, 101]],
    ['spec.replicas', [0], [-1]],
    [
      'spec',
      [{}, { nodes: 3 }].map((limits) => ({ ...fixedPool, limits })),
      [
        { ...fixedPool, weight: 1 },
        ...[{ cpu: 1 }, { cpu: 1, nodes: 3 }].map((limits) => ({ ...fixedPool, limits })),
      ],
    ],
    ['spec.disruption.consolidateAfter', ['Never', '0s'], ['soon', undefined]],
    ['spec.disruption.consolidationPolicy', ['WhenEmpty', 'Balanced'], ['Always']],
    [BUDGETS, [[], [{}]], [repeat(51, () => ({})), [{ schedule: '@daily' }], [{ duration: '1h' }]]],
    [BUDGETS, budgets('nodes', ['0', '1000', '5%', '100%']), budgets('nodes', ['101%', '-1', '%', '1.5', 1])],
    [
      BUDGETS,
      budgets('reasons', [['Drifted', 'Empty']]),
      budgets('reasons', [['Expired'], ['Empty', 'Empty']]),
    ],
    [
      BUDGETS,
      budgets('schedule', ['@hourly', '@dailyish', '0 9 * * mon-fri'], { duration: '1h' }),
      budgets('schedule', ['daily', '@never', '* * * *'], { duration: '1h' }),
    ],
    [
      BUDGETS,
      budgets('duration', ['8h', '10m', '1h30m', '1h0m0s'], { schedule: '@daily' }),
      budgets('duration', ['30s', '1m1h', '1h5s'], { schedule: '@daily' }),
    ],
  ],
  update: [
    ['spec.replicas', [], [1]],
    ['spec.weight', [5], []],
    ['spec.template.spec.nodeClassRef.name', ['other'], []],
    ['spec.template.spec.nodeClassRef.group', [], ['other']],
    ['spec.template.spec.nodeClassRef.kind', [], ['Other']],
  ],
  status: [
    ...conditionRows(true),
    ['status.conditions', [], [[condition, condition]]],
    ['status.resources', quantities, notQuantities],
  ],
};

const FixedNodePool: Kind = {
  base: { ...NodePool.base, spec: fixedPool },
  create: [],
  update: [['spec.replicas', [0, 9], [undefined]]],
  status: [],
};

const NodeClaim: Kind = {
  base: { ...NodePool.base, kind: 'NodeClaim', spec: machine },
  create: [
    ...machineRows('spec'),
    ['spec.requirements.0.key', ['karpenter.sh/nodepool'], []],
    ['spec.resources.requests', quantities, notQuantities],
  ],
  update: [
    ['spec.expireAfter', ['720h', undefined], ['1h']],
    ['spec.nodeClassRef.name', [], ['other']],
    ['metadata.labels', [{ a: 'b' }], []],
  ],
  status: [
    ...conditionRows(false),
    ['status.conditions.0.message', [undefined], []],
    ['status.capacity', quantities, notQuantities],
    ['status.allocatable', quantities, notQuantities],
    ['status.lastPodEventTime', ['2026-01-01T00:00:00Z'], ['now']],
  ],
};

const overlay = { requirements: [arch] };

const NodeOverlay: Kind = {
  base: { ...NodePool.base, apiVersion: 'karpenter.sh/v1alpha1', kind: 'NodeOverlay', spec: overlay },
  create: [
    ...requirementRows('spec.requirements'),
    [
      'spec.requirements.0',
      [{ ...arch, operator: 'NotIn' }],
      [[], undefined].map((values) => ({ ...arch, operator: 'NotIn', values })),
    ],
    ['spec.price', ['1', '0.25'], ['.5', '-1', '1.']],
    ['spec.priceAdjustment', ['+1', '-.5', '+250%', '-99.9%', '-100%'], ['1', '10%', '-101%', '-.5%']],
    ['spec', [], [{ ...overlay, price: '1', priceAdjustment: '+1' }]],
    [
      'spec.capacity',
      [{ 'example.com/gpu': 1 }],
      [{ a: 'many' }, ...keyed(['cpu', 'memory', 'ephemeral-storage', 'pods'], '1')],
    ],
    ['spec.weight', [10000], [0, 10001]],
  ],
  update: [['spec.price', ['2'], []]],
  status: conditionRows(true),
};

const tags = { a: 'b' };
const badTags = [
  { '': 'a' },
  { a: '' },
  Object.fromEntries(repeat(21, (index) => [index, 'a']) as string[][]),
];
const nodeClass = {
  amiFamily: 'Custom',
  amiSelectorTerms: [{ id: 'ami-1' }],
  subnetSelectorTerms: [{ tags }],
  securityGroupSelectorTerms: [{ tags }],
  instanceProfile: 'worker',
};
const FAMILIES = ['AL2', 'AL2023', 'Bottlerocket', 'Windows2019', 'Windows2022', 'Windows2025'];

function selectorRows(field: string, id: string, partners: object[]): Row[] {
  const at = `spec.${field}`;
  const mixed = partners.map((partner) => ({ id, ...partner }));
  const besideAGoodTerm = mixed.map((term) => [term, { tags }]);
  const strict = field === 'amiSelectorTerms';
  return [
    [at, [repeat(30, () => ({ id }))], [[], [{}], [{ id }, {}], repeat(31, () => ({ id }))]],
    [
      `${at}.0`,
      [{ id }, { tags }, { tags: {} }],
      [{ id: 'x' }, ...mixed, ...badTags.map((bad) => ({ tags: bad }))],
    ],
    [at, strict ? [] : besideAGoodTerm, strict ? besideAGoodTerm : []],
  ];
}

function aliasRow(family: string): Row {
  const withFamily = (amiFamily?: string) => ({
    ...nodeClass,
    amiFamily,
    amiSelectorTerms: [{ alias: `${family.toLowerCase()}@latest` }],
  });
  return [
    'spec',
    [family, 'Custom', undefined].map(withFamily),
    FAMILIES.filter((other) => other !== family).map(withFamily),
  ];
}

function aliases(...names: string[]): object[] {
  return names.map((alias) => ({ alias }));
}

function nics(...devices: [number, number, string?][]): object[] {
  return devices.map(([networkCardIndex, deviceIndex, interfaceType = 'interface']) => ({
    networkCardIndex,
    deviceIndex,
    interfaceType,
  }));
}

function softEviction(thresholds?: object, periods?: object): object {
  return { evictionSoft: thresholds, evictionSoftGracePeriod: periods };
}

const EFA = 'efa-only';
const low = { 'memory.available': '5%' };
const grace = { 'memory.available': '1m' };
const reservation = {
  id: 'cr-1',
  ownerID: '111122223333',
  availabilityZone: 'a',
  instanceType: 'm5.large',
  instanceMatchCriteria: 'open',
};

const EC2NodeClass: Kind = {
  base: { ...NodePool.base, apiVersion: 'karpenter.k8s.aws/v1', kind: 'EC2NodeClass', spec: nodeClass },
  create: [
    ['spec', [undefined], [{}]],
    ['spec.role', [], ['both']],
    ['spec.instanceProfile', [], ['', undefined]],
    [
      'spec',
      [{ ...nodeClass, instanceProfile: undefined, role: 'node' }],
      [{ ...nodeClass, instanceProfile: undefined, role: '' }],
    ],
    ['spec.amiFamily', FAMILIES, ['Ubuntu', undefined]],
    ...FAMILIES.map(aliasRow),
    ...selectorRows('amiSelectorTerms', 'ami-1', [
      { tags },
      { name: 'a' },
      { owner: 'self' },
      { alias: 'al2@latest' },
    ]),
    [
      'spec.amiSelectorTerms.0',
      [{ name: 'a', owner: 'self' }, { ssmParameter: '/a' }, { ssmParameter: '/a', id: 'my-ami-1!' }],
      [{ owner: 'self' }],
    ],
    [
      'spec.amiSelectorTerms.0',
      aliases('al2@v1', 'al2023@a@b', 'windows2022@latest@x'),
      aliases(
        'al2',
        'al2@',
        '@latest',
        'ubuntu@latest',
        'windows2022@v1',
        'windows2022@latestx',
        `al2@${'1'.repeat(27)}`,
      ),
    ],
    [
      'spec.amiSelectorTerms.0',
      [{ alias: 'al2@latest', ssmParameter: '/a' }],
      [{ tags }, { name: 'a' }, { owner: 'self' }].map((rest) => ({ alias: 'al2@latest', ...rest })),
    ],
    ['spec.amiSelectorTerms', [], [undefined, [{ alias: 'al2@latest' }, { id: 'ami-1' }]]],
    ...selectorRows('subnetSelectorTerms', 'subnet-1', [{ tags }]),
    ...selectorRows('securityGroupSelectorTerms', 'sg-1', [{ tags }, { name: 'a' }]),
    [
      'spec.securityGroupSelectorTerms',
      [[{ name: 'a' }], [{ name: 'a', tags }, { tags }]],
      [[{ name: 'a', tags }], undefined],
    ],
    ...selectorRows('capacityReservationSelectorTerms', 'cr-1', [
      { tags },
      { ownerID: '111122223333' },
      { instanceMatchCriteria: 'open' },
    ]),
    [
      'spec.capacityReservationSelectorTerms.0',
      [{ instanceMatchCriteria: 'targeted' }, { tags, ownerID: '111122223333' }],
      [{ ownerID: '111122223333' }, { tags, ownerID: '1' }],
    ],
    [
      'spec.placementGroupSelector',
      [{ id: 'pg-1' }, { name: 'a' }],
      [{}, { id: 'pg-1', name: 'a' }, { id: 'a' }, { name: '' }],
    ],
    [
      'spec.tags',
      [{ a: '' }, ...keyed(['kubernetes.io/role', 'karpenter.sh/discovery'])],
      keyed([
        '',
        'kubernetes.io/cluster/a',
        'kubernetes.io/clusters',
        'eks:eks-cluster-name',
        'karpenter.sh/nodepool',
        'karpenter.sh/nodeclaim',
        'karpenter.k8s.aws/ec2nodeclass',
      ]),
    ],
    [
      'spec.blockDeviceMappings',
      [[{ rootVolume: true }, { rootVolume: false }, {}]],
      [[{ rootVolume: true }, { rootVolume: true }], repeat(51, () => ({}))],
    ],
    [
      'spec.blockDeviceMappings.0.ebs.volumeSize',
      ['1Gi', '59000Gi', '64000G', '58Ti', '64T', 'T'],
      ['0Gi', '59001Gi', '64001G', '18Ti', '65T', '1Mi', 20],
    ],
    [
      'spec.blockDeviceMappings.0.ebs',
      [{ snapshotID: '' }, { snapshotID: 's', volumeInitializationRate: 100 }],
      [
        {},
        { snapshotID: '', volumeInitializationRate: 100 },
        { volumeSize: '1G', volumeInitializationRate: 100 },
        { snapshotID: 's', volumeInitializationRate: 301 },
        { snapshotID: 's', volumeType: 'gp4' },
      ],
    ],
    [
      'spec.networkInterfaces',
      [[], nics([0, 0], [0, 1, EFA], [1, 0, EFA], [1, 1])],
      [
        nics([0, 1]),
        nics([0, 0, EFA]),
        nics([0, 0], [0, 0]),
        nics([0, 0], [1, 0, EFA], [1, 1, EFA]),
        nics([0, 0], [-1, 0]),
        [{ deviceIndex: 0 }],
      ],
    ],
    [
      'spec.connectionTracking',
      [{ udpTimeout: 30 }, { udpStreamTimeout: 180 }, { tcpEstablishedTimeout: 60 }],
      [{}, { udpTimeout: 61 }],
    ],
    [
      'spec.metadataOptions',
      [{}, { httpTokens: 'optional' }],
      [{ httpPutResponseHopLimit: 65 }, { httpEndpoint: 'on' }],
    ],
    ['spec.ipPrefixCount', [0], [-1]],
    [
      'spec.kubelet',
      [
        { imageGCHighThresholdPercent: 2, imageGCLowThresholdPercent: 1 },
        { imageGCLowThresholdPercent: 100 },
        { imageGCHighThresholdPercent: 0 },
      ],
      [{ imageGCHighThresholdPercent: 1, imageGCLowThresholdPercent: 1 }, { maxPods: -1 }],
    ],
    [
      'spec.kubelet',
      [softEviction(low, grace), softEviction({}), softEviction(undefined, {})],
      [
        softEviction(low),
        softEviction(low, {}),
        softEviction(undefined, grace),
        softEviction({}, grace),
        softEviction({ a: '1' }, { a: '1m' }),
      ],
    ],
    [
      'spec.kubelet.evictionHard',
      [
        ...['', '100.00%', '9.99%', '1Gi'].map((value) => ({ 'pid.available': value })),
        ...keyed(['nodefs.available', 'nodefs.inodesFree', 'imagefs.available', 'imagefs.inodesFree'], '1'),
      ],
      [{ a: '1' }, { 'pid.available': '101%' }, { 'pid.available': '1.234%' }],
    ],
    ...['kubeReserved', 'systemReserved'].map((field): Row => [
      `spec.kubelet.${field}`,
      keyed(['cpu', 'memory', 'ephemeral-storage', 'pid'], '1'),
      [{ gpu: '1' }, { cpu: '-1' }, { cpu: 'x' }, { cpu: 1 }],
    ]),
  ],
  update: [
    ['spec.instanceProfile', ['other'], [undefined]],
    ['spec', [{ ...nodeClass, instanceProfile: undefined, role: 'node' }], []],
  ],
  status: [
    ...conditionRows(true),
    ['status.conditions', [[condition, condition]], []],
    ['status.amis.0', [{ id: 'a', requirements: [arch] }], [{ id: 'a' }]],
    ['status.subnets.0', [{ id: 'a', zone: 'b' }], [{ id: 'a' }]],
    [
      'status.capacityReservations.0',
      [reservation],
      [
        { ...reservation, id: 'x' },
        { ...reservation, state: 'gone' },
      ],
    ],
  ],
};

export const KINDS = { NodePool, FixedNodePool, NodeClaim, NodeOverlay, EC2NodeClass };
