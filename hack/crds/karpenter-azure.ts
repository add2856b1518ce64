import * as z from 'zod';
import { defineCrd, withRules } from '../../src/kube/objects/crd.ts';
import type { Manifest } from '../../src/kube/objects/resources.ts';
import { Kubelet, LinuxConfig, LocalDns } from './azure-linux.ts';
import { atomicList, column, Condition, flag, Int32, text, wideOnly } from './fields.ts';
import { coreCrds } from './karpenter-core.ts';
import type { LabelRules } from './karpenter-machine.ts';

const GROUP = 'karpenter.azure.com';
const CATEGORIES = ['karpenter', 'nap'];

const SKU_LABELS = [
  ...['name', 'family', 'series', 'version', 'cpu', 'memory', 'networking-accelerated'],
  ...['storage-premium-capable', 'storage-ultra-ssd', 'storage-ephemeralos-maxsize'],
  ...['gpu-name', 'gpu-manufacturer', 'gpu-count'],
].map((name) => `sku-${name}`);

const LABELS: LabelRules = {
  domains: {
    [GROUP]: ['aksnodeclass', 'placement-scope', ...SKU_LABELS],
    'kubernetes.azure.com': [
      ...['cluster', 'mode', 'priority', 'scalesetpriority', 'hostedvm', 'os-sku', 'fips_enabled'],
      ...['sku-cpu', 'sku-memory', 'ebpf-dataplane', 'ebpf-host-routing', 'network-policy'],
    ],
  },
  labels: ['agentpool', 'storageprofile', 'storagetier', 'accelerator'],
};

// The flag at its start is Go's, so this cannot be a RegExp.
const SUBNET_ID = [
  '(?i)^/subscriptions/[^/]+',
  'resourceGroups/[\\w().-]{0,89}[\\w()-]',
  'providers/Microsoft\\.Network/virtualNetworks/[^/]+/subnets/[^/]+$',
].join('/');

const spec = z.object({
  vnetSubnetID: text("The subnet of the VMs. Without it, the cluster's.").meta({ pattern: SUBNET_ID }),
  imageFamily: z
    .enum(['Ubuntu', 'Ubuntu2204', 'Ubuntu2404', 'AzureLinux'])
    .describe('Which AKS image the VMs boot.')
    .default('Ubuntu'),
  fipsMode: z.enum(['FIPS', 'Disabled']).describe('Whether that is a FIPS image.'),
  osDiskSizeGB: Int32.min(30).max(2048).describe('The size of the OS disk.').default(128),
  maxPods: Int32.min(10).max(250).describe('The most pods on one node.'),
  tags: withRules(z.record(z.string(), z.string()), {
    'a tag name has at most 512 characters': 'self.all(name, name.size() < 513)',
    'a tag value has at most 256 characters': 'self.all(name, self[name].size() < 257)',
    'a tag name has none of < > % & ? and no backslash': "!self.exists(name, name.matches(r'[<>%&?\\\\]'))",
  }).describe('Tags for each VM.'),
  security: z
    .object({ encryptionAtHost: flag("Whether the VM's host encrypts its disks and caches.").optional() })
    .describe('Protection of the VMs.'),
  gpu: z
    .object({ mode: z.enum(['Driver', 'None']).describe('Whether a driver is installed.').default('Driver') })
    .describe('For sizes with a GPU.'),
  artifactStreaming: z
    .object({ enabled: flag('Whether it is on.').optional() })
    .describe('Starts containers before their images are pulled.'),
  kubelet: Kubelet,
  linuxOSConfig: LinuxConfig,
  localDNS: LocalDns,
});

const Requirement = z.object({
  key: text('A node label.'),
  operator: text('How the label relates to the values.'),
  values: atomicList(z.string()).describe('What the label is compared with.').optional(),
});
const Image = z.object({
  id: text('The version of a gallery image.'),
  requirements: z.array(Requirement).describe('The sizes that can boot it.'),
});
const status = z.object({
  conditions: z.array(Condition).describe('What Karpenter has observed.'),
  images: z.array(Image).describe('The images that were found.'),
  kubernetesVersion: text('The version that new nodes must run.'),
  localDNSState: z.enum(['Enabled', 'Disabled']).describe('Whether new nodes get the DNS cache.'),
});

const Version = z.looseObject({
  additionalPrinterColumns: z.array(z.looseObject({ name: z.string() })),
  schema: z.unknown(),
});
const CrdSpec = z.looseObject({ names: z.looseObject({ kind: z.string() }), versions: z.tuple([Version]) });

function nodeClassCrd(): Manifest {
  const crd = defineCrd({
    group: GROUP,
    version: 'v1beta1',
    kind: 'AKSNodeClass',
    scope: 'Cluster',
    shortNames: ['aksnc', 'aksncs'],
    categories: CATEGORIES,
    description: 'The Azure settings of the machines that Karpenter launches.',
    spec: withRules(spec.partial(), {
      'with FIPS, imageFamily must be Ubuntu or AzureLinux':
        "self.?fipsMode.orValue('') != 'FIPS' || self.?imageFamily.orValue('') in ['Ubuntu', 'AzureLinux']",
      'a swap file needs kubelet.failSwapOn: false':
        '!self.?linuxOSConfig.swapFileSize.hasValue() || !self.?kubelet.failSwapOn.orValue(true)',
    }),
    status: status.partial(),
    columns: [
      column('Ready', ".status.conditions[?(@.type=='Ready')].status"),
      column('Age', '.metadata.creationTimestamp', 'date'),
      ...wideOnly(column('ImageFamily', '.spec.imageFamily')),
    ],
  });
  const { versions, ...rest } = CrdSpec.parse(crd.spec);
  const [stored] = versions;
  const deprecationWarning = `write this AKSNodeClass as ${GROUP}/v1beta1`;
  const earlier = { ...stored, name: 'v1alpha2', storage: false, deprecated: true, deprecationWarning };
  return { ...crd, spec: { ...rest, versions: [earlier, stored] } };
}

/** The schema of a requirement's key, as part of the CRD and not a copy. */
function requirementKey(crd: Manifest): object {
  const path =
    'spec.versions.0.schema.openAPIV3Schema.properties.spec.properties.requirements.items.properties.key';
  return path.split('.').reduce<object>((node, step) => Reflect.get(node, step) as object, crd);
}

/** Azure's copies of the core kinds have a category more and two columns fewer, and overlays reserve its labels too. */
function azureCoreCrds(): Manifest[] {
  const crds = coreCrds(LABELS);
  const [claims, overlays] = ['nodeclaims', 'nodeoverlays'].map((plural) =>
    crds.find(({ metadata }) => metadata.name.startsWith(plural)),
  );
  if (!claims || !overlays) throw new Error('a core kind is missing');
  Object.assign(requirementKey(overlays), requirementKey(claims));
  return crds.map((crd) => {
    const { names, versions, ...rest } = CrdSpec.parse(crd.spec);
    const [version] = versions;
    const columns = version.additionalPrinterColumns.filter(({ name }) => !['ImageID', 'ID'].includes(name));
    const categories = crd === overlays ? names.categories : CATEGORIES;
    return {
      ...crd,
      spec: {
        ...rest,
        names: { ...names, categories },
        versions: [{ ...version, additionalPrinterColumns: columns }],
      },
    };
  });
}

export function azureCrds(): Manifest[] {
  return [...azureCoreCrds(), nodeClassCrd()];
}
