import { pageOf, type Paging } from './ec2.ts';
import { AwsError } from './iam.ts';

export interface InstanceProfile {
  name: string;
  account: string;
  path: string;
  role?: string | undefined;
  tags: Record<string, string>;
  /** The caller's policy forbids every change to it. */
  denied?: boolean;
}

interface Request {
  query: Map<string, string>;
  partition: string;
  account: string;
}

/** IAM's calls on instance profiles. `profiles` holds those of every account. */
export function profileCall(
  action: string,
  request: Request,
  profiles: Set<InstanceProfile>,
  paging: Paging,
): object {
  const { query, partition, account } = request;
  const visible = [...profiles].filter((profile) => profile.account === account);
  if (action === 'ListInstanceProfiles')
    return { ListInstanceProfilesResult: list(request, visible, paging) };
  if (action === 'GetInstanceProfile') {
    const profile = named(query, visible);
    const member = Object.entries(profile.tags).map(([Key, Value]) => ({ Key, Value }));
    const InstanceProfile = { ...profileXml(profile, partition), Tags: { member } };
    return { GetInstanceProfileResult: { InstanceProfile } };
  }
  if (action !== 'RemoveRoleFromInstanceProfile' && action !== 'DeleteInstanceProfile') {
    throw new AwsError('InvalidAction', `The sandbox lacks iam:${action}`);
  }

  const profile = named(query, visible);
  if (profile.denied) throw new AwsError('AccessDenied', `Not authorized to perform iam:${action}`, 403);
  if (action === 'DeleteInstanceProfile') {
    if (profile.role)
      throw new AwsError('DeleteConflict', 'Must remove roles from instance profile first', 409);
    profiles.delete(profile);
  } else {
    if (!profile.role || profile.role !== query.get('RoleName')) {
      throw new AwsError('NoSuchEntity', 'The role is not in the instance profile', 404);
    }
    profile.role = undefined;
  }
  return {};
}

export function profileARN({ account, path, name }: InstanceProfile, partition = 'aws'): string {
  return `arn:${partition}:iam::${account}:instance-profile${path}${name}`;
}

/** As in IAM, a listing leaves out the tags. */
function list({ query, partition }: Request, visible: InstanceProfile[], paging: Paging): object {
  const prefix = query.get('PathPrefix') ?? '/';
  const maxItems = Number(query.get('MaxItems') ?? 100);
  if (!/^\/[!-~]{0,511}$/.test(prefix)) throw new AwsError('ValidationError', 'PathPrefix is not a path');
  if (!(maxItems >= 1 && maxItems <= 1000)) {
    throw new AwsError('ValidationError', 'MaxItems must be from 1 to 1000');
  }
  const matching = visible.filter(({ path }) => path.startsWith(prefix));
  const { items, next } = pageOf(matching, query.get('Marker'), maxItems, paging);
  const member = items.map((profile) => profileXml(profile, partition));
  return { InstanceProfiles: { member }, IsTruncated: next !== undefined, Marker: next };
}

function named(query: Map<string, string>, visible: InstanceProfile[]): InstanceProfile {
  const name = query.get('InstanceProfileName') ?? '';
  if (!/^[\w+=,.@-]{1,128}$/.test(name)) {
    throw new AwsError('ValidationError', 'InstanceProfileName must be 1 to 128 of [\\w+=,.@-]');
  }
  const profile = visible.find((candidate) => candidate.name === name);
  if (!profile) throw new AwsError('NoSuchEntity', `Instance Profile ${name} cannot be found`, 404);
  return profile;
}

function profileXml(profile: InstanceProfile, partition: string): object {
  return {
    InstanceProfileName: profile.name,
    Path: profile.path,
    Arn: profileARN(profile, partition),
    Roles: { member: profile.role ? [{ RoleName: profile.role }] : [] },
  };
}
