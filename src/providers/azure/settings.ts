import * as z from 'zod';
import { AzureSettings, type Settings } from '../../api/settings.ts';
import type { HostedCluster } from '../../contracts/cluster.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { describeIssues } from '../../util/schemas.ts';
import { fillIn } from '../variables.ts';

const Complete = AzureSettings.required().partial({ nodeIdentities: true });
export type Azure = z.infer<typeof Complete>;

const REQUIRED = Object.keys(Complete.shape).filter((field) => field !== 'nodeIdentities');
const SUBNET_NAMES = /\/virtualNetworks\/[^/]{1,64}\/subnets\/[^/]{1,80}$/i;
const GROUP_NAME = /^[-\w.]{0,89}[-\w]$/;

export function completeSettings(cluster: HostedCluster, settings: Settings): Settings {
  if (cluster.ignitionRequirement) throw ignitionGuest(cluster.ignitionRequirement);
  if (!cluster.infraID) throw new ConditionError('ControlPlaneNotReady', 'the cluster has no infraID yet');
  const given = settings.azure ?? {};
  const missing = REQUIRED.filter((field) => !(field in given)).map((field) => `azure.${field}`);
  if (missing.length > 0)
    throw new ConditionError('SettingMissing', `no policy or override sets ${missing.join(', ')}`);
  const result = Complete.safeParse(given);
  if (!result.success) throw new ConditionError('InvalidSettings', `azure: ${describeIssues(result.error)}`);

  const filled = (field: 'nodeResourceGroup' | 'subnetID', allowed: RegExp): string => {
    const value = fillIn(result.data[field], cluster);
    if (allowed.test(value)) return value;
    const message = `azure.${field} is ${JSON.stringify(value)}, which Azure does not allow`;
    throw new ConditionError('InvalidSettings', message);
  };
  const nodeResourceGroup = filled('nodeResourceGroup', GROUP_NAME);
  const subnetID = filled('subnetID', SUBNET_NAMES);
  return { ...settings, azure: { ...result.data, nodeResourceGroup, subnetID } };
}

/** Returns the Azure part of settings that have been through `completeSettings`. */
export function azureOf(settings: Settings): Azure {
  return Complete.parse(settings.azure);
}

/** The resource group's path, spelt as in Karpenter's provider ids. */
export function groupPath({ subscriptionID, nodeResourceGroup }: Azure): string {
  return `/subscriptions/${subscriptionID}/resourceGroups/${nodeResourceGroup.toLowerCase()}`;
}

export function providerIDPrefix(azure: Azure): string {
  return `azure://${groupPath(azure)}/providers/Microsoft.Compute/virtualMachines/`;
}

export function ignitionGuest(cause: string): ConditionError {
  const message = `${cause}, and Azure's Karpenter boots only AKS images, with cloud-init`;
  return new ConditionError('IgnitionUnsupported', message);
}
