import { AwsError } from './iam.ts';
import { DEFAULT_VPC, INSTANCE_TYPES, STATE_CODES, vcpusOf, type Instance } from './instances.ts';

const MAX_FILTER_VALUES = 200;
const MAX_TERMINATED = 1000;

export interface Paging {
  pageSize: number;
  /** Each page is preceded by one that holds nothing but a token, as a filtered read can be. */
  emptyPages: boolean;
}

export interface LaunchTemplate {
  id: string;
  name: string;
  account: string;
  region: string;
  tags: Record<string, string>;
  /** The caller's policy forbids its deletion. */
  denied?: boolean;
}

type Field<T> = (item: T) => (string | undefined)[];

/** The page that `token` asks for, and the token of the next one. */
export function pageOf<T>(
  all: T[],
  token: string | undefined,
  maxResults: number,
  paging: Paging,
): { items: T[]; next: string | undefined } {
  const [, offset, afterEmpty] = /^(\d+)(\+)?$/.exec(token ?? '0') ?? [];
  if (!offset) throw new AwsError('InvalidPaginationToken', 'The token is not valid');
  if (paging.emptyPages && !afterEmpty) return { items: [], next: `${offset}+` };
  const start = Number(offset);
  const end = start + Math.min(paging.pageSize, maxResults);
  return { items: all.slice(start, end), next: end < all.length ? String(end) : undefined };
}

/** The members of a list parameter: `InstanceId.1`, `InstanceId.2` and so on. */
function listParameter(query: Map<string, string>, prefix: string, suffix = ''): string[] {
  const values: string[] = [];
  for (;;) {
    const value = query.get(`${prefix}.${values.length + 1}${suffix}`);
    if (value === undefined) return values;
    values.push(value);
  }
}

/** One bad id fails the whole call. */
function instancesById(ids: string[], instances: Instance[]): Instance[] {
  return ids.map((id) => {
    if (!/^i-([0-9a-f]{8}|[0-9a-f]{17})$/.test(id)) {
      throw new AwsError('InvalidInstanceID.Malformed', `Invalid id: "${id}"`);
    }
    const instance = instances.find((candidate) => candidate.id === id);
    if (!instance) throw new AwsError('InvalidInstanceID.NotFound', `The instance ID '${id}' does not exist`);
    return instance;
  });
}

export function describeInstances(query: Map<string, string>, visible: Instance[], paging: Paging): object {
  const ids = listParameter(query, 'InstanceId');
  const maxResults = query.get('MaxResults');
  if (maxResults !== undefined && ids.length > 0) {
    throw new AwsError('InvalidParameterCombination', 'InstanceIds cannot be used with MaxResults');
  }
  if (maxResults !== undefined && !(Number(maxResults) >= 5 && Number(maxResults) <= 1000)) {
    throw new AwsError('InvalidParameterValue', 'MaxResults must be from 5 to 1000');
  }

  const filters = readFilters(query, instanceField);
  const matching = (ids.length > 0 ? instancesById(ids, visible) : visible).filter((instance) =>
    filters.every((passes) => passes(instance)),
  );
  const { items, next } = pageOf(matching, query.get('NextToken'), Number(maxResults ?? Infinity), paging);
  return { reservationSet: { item: items.map(reservationXml) }, nextToken: next };
}

export function describeInstanceTypes(query: Map<string, string>, paging: Paging): object {
  const maxResults = Number(query.get('MaxResults') ?? 100);
  if (!(maxResults >= 5 && maxResults <= 100))
    throw new AwsError('InvalidParameterValue', 'MaxResults must be from 5 to 100');
  const filters = readFilters<{ name: string }>(query, (filter) => {
    if (filter !== 'instance-type')
      throw new AwsError('InvalidParameterValue', `The filter '${filter}' is invalid`);
    return ({ name }) => [name];
  });
  const matching = INSTANCE_TYPES.filter((type) => filters.every((passes) => passes(type)));
  const { items, next } = pageOf(matching, query.get('NextToken'), maxResults, paging);
  const item = items.map(({ name, vcpus, mib, gpus }) => ({
    instanceType: name,
    vCpuInfo: { defaultVCpus: vcpus },
    memoryInfo: { sizeInMiB: mib },
    gpuInfo: gpus > 0 ? { gpus: { item: { count: gpus } } } : undefined,
  }));
  return { instanceTypeSet: { item }, nextToken: next };
}

/** A volume has the tags of the instance that it was launched with, and shows only once that runs. */
export function describeVolumes(query: Map<string, string>, visible: Instance[], paging: Paging): object {
  const filters = readFilters(query, tagField);
  const volumes = visible
    .filter((instance) => instance.state === 'running' && filters.every((passes) => passes(instance)))
    .flatMap(({ id, volumeSizes = [] }) =>
      volumeSizes.map((size) => ({ size, attachmentSet: { item: { instanceId: id } } })),
    );
  const { items, next } = pageOf(
    volumes,
    query.get('NextToken'),
    Number(query.get('MaxResults') ?? Infinity),
    paging,
  );
  return { volumeSet: { item: items }, nextToken: next };
}

export function describeLaunchTemplates(
  query: Map<string, string>,
  visible: LaunchTemplate[],
  paging: Paging,
): object {
  const maxResults = Number(query.get('MaxResults') ?? 200);
  if (!(maxResults >= 1 && maxResults <= 200)) {
    throw new AwsError('InvalidParameterValue', 'MaxResults must be from 1 to 200');
  }
  const filters = readFilters(query, tagField);
  const matching = visible.filter((template) => filters.every((passes) => passes(template)));
  const { items, next } = pageOf(matching, query.get('NextToken'), maxResults, paging);
  return { launchTemplates: { item: items.map(templateXml) }, nextToken: next };
}

export function deleteLaunchTemplate(
  query: Map<string, string>,
  visible: LaunchTemplate[],
  remove: (template: LaunchTemplate) => void,
): object {
  const id = query.get('LaunchTemplateId') ?? '';
  if (!/^lt-[0-9a-f]{17}$/.test(id))
    throw new AwsError('InvalidLaunchTemplateId.Malformed', `Invalid id: "${id}"`);
  const template = visible.find((candidate) => candidate.id === id);
  if (!template) throw new AwsError('InvalidLaunchTemplateId.NotFound', `The template ${id} does not exist`);
  if (template.denied) throw new AwsError('UnauthorizedOperation', `You may not delete ${id}`, 403);
  remove(template);
  return { launchTemplate: templateXml(template) };
}

export function terminateInstances(
  query: Map<string, string>,
  visible: Instance[],
  end: (id: string) => void,
): object {
  const ids = listParameter(query, 'InstanceId');
  if (ids.length === 0) throw new AwsError('InvalidParameterCombination', 'No instances specified');
  if (ids.length > MAX_TERMINATED) {
    throw new AwsError('InvalidParameterValue', `A call ends at most ${MAX_TERMINATED} instances`);
  }
  const instances = instancesById(ids, visible);
  const refused = instances.filter(({ terminationProtected }) => terminationProtected);
  const item = instances
    .filter(({ zone }) => !refused.some((other) => other.zone === zone))
    .map((instance) => {
      const previousState = stateXml(instance.state);
      end(instance.id);
      return { instanceId: instance.id, previousState, currentState: stateXml(instance.state) };
    });
  const [first] = refused;
  if (first) throw new AwsError('OperationNotPermitted', `The instance '${first.id}' may not be terminated`);
  return { instancesSet: { item } };
}

export function createTags(query: Map<string, string>, visible: Instance[]): object {
  const values = listParameter(query, 'Tag', '.Value');
  const tags = listParameter(query, 'Tag', '.Key').map((key, index) => [key, values[index] ?? ''] as const);
  for (const instance of instancesById(listParameter(query, 'ResourceId'), visible)) {
    Object.assign(instance.tags, Object.fromEntries(tags));
  }
  return { return: true };
}

function readFilters<T>(
  query: Map<string, string>,
  fieldOf: (name: string) => Field<T>,
): ((item: T) => boolean)[] {
  let count = 0;
  return listParameter(query, 'Filter', '.Name').map((name, index) => {
    const values = listParameter(query, `Filter.${index + 1}.Value`);
    count += values.length;
    if (count > MAX_FILTER_VALUES) {
      throw new AwsError('FilterLimitExceeded', `A call takes at most ${MAX_FILTER_VALUES} filter values`);
    }
    const valuesOf = fieldOf(name);
    const pattern = new RegExp(`^(${values.map(wildcardPattern).join('|')})$`);
    return (item) => valuesOf(item).some((value) => value !== undefined && pattern.test(value));
  });
}

/** In a filter value, `*` and `?` are wildcards. */
function wildcardPattern(value: string): string {
  return value
    .replace(/[^\w*?]/g, '\\$&')
    .replaceAll('?', '.')
    .replaceAll('*', '.*');
}

function instanceField(name: string): Field<Instance> {
  if (name === 'instance-id') return ({ id }) => [id];
  if (name === 'instance-state-name') return ({ state }) => [state];
  if (name === 'private-dns-name') return ({ privateDnsName }) => [privateDnsName];
  return tagField(name);
}

function tagField(name: string): Field<{ tags: Record<string, string> }> {
  if (name === 'tag-key') return ({ tags }) => Object.keys(tags);
  if (name.startsWith('tag:')) return ({ tags }) => [tags[name.slice('tag:'.length)]];
  throw new AwsError('InvalidParameterValue', `The filter '${name}' is invalid`);
}

function tagsXml(tags: Record<string, string>): object {
  return { item: Object.entries(tags).map(([key, value]) => ({ key, value })) };
}

function templateXml({ id, name, tags }: LaunchTemplate): object {
  return { launchTemplateId: id, launchTemplateName: name, tagSet: tagsXml(tags) };
}

function stateXml(state: Instance['state']): object {
  return { code: STATE_CODES[state], name: state };
}

function reservationXml(instance: Instance): object {
  const item = {
    instanceId: instance.id,
    imageId: instance.imageId,
    instanceState: stateXml(instance.state),
    instanceType: instance.instanceType,
    instanceLifecycle: instance.isSpot ? 'spot' : undefined,
    groupSet: { item: (instance.securityGroupIds ?? []).map((groupId) => ({ groupId })) },
    launchTime: instance.launchTime.toISOString(),
    placement: { availabilityZone: instance.zone, tenancy: 'default' },
    architecture: instance.arch === 'amd64' ? 'x86_64' : instance.arch,
    cpuOptions: { coreCount: vcpusOf(instance.instanceType) / 2, threadsPerCore: 2 },
    tagSet: tagsXml(instance.tags),
    iamInstanceProfile:
      instance.profileARN && instance.state !== 'terminated' ? { arn: instance.profileARN } : undefined,
    // A terminated instance has given its names and addresses back.
    ...(instance.state === 'terminated' ? { privateDnsName: '', dnsName: '' } : networkXml(instance)),
  };
  return { reservationId: `r-${instance.id.slice(2)}`, ownerId: instance.account, instancesSet: { item } };
}

function networkXml(instance: Instance): object {
  const { privateDnsName, privateIp, publicIp, publicDnsName = '', subnetId } = instance;
  const association = publicIp && { ipOwnerId: 'amazon', publicIp, publicDnsName };
  const primary = { privateIpAddress: privateIp, privateDnsName, association };
  const secondaries = instance.secondaryIps.map((privateIpAddress) => ({ privateIpAddress, primary: false }));
  return {
    privateDnsName,
    dnsName: publicDnsName,
    privateIpAddress: privateIp,
    ipAddress: publicIp,
    ipv6Address: instance.ipv6Addresses[0],
    subnetId,
    vpcId: instance.vpcId ?? DEFAULT_VPC,
    networkInterfaceSet: {
      item: {
        networkInterfaceId: `eni-${instance.id.slice(2)}`,
        subnetId,
        status: 'in-use',
        attachment: { deviceIndex: 0, status: 'attached' },
        ...primary,
        privateIpAddressesSet: { item: [{ ...primary, primary: true }, ...secondaries] },
        ipv6AddressesSet: { item: instance.ipv6Addresses.map((ipv6Address) => ({ ipv6Address })) },
      },
    },
  };
}
