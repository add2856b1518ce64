import { REASONS, type ConditionType } from '../../src/api/reasons.ts';
import type { Refusal } from '../../src/approval/shape.ts';
import { code, page, prose, table } from './markdown.ts';

const CONDITIONS: Record<ConditionType, string> = {
  Ready:
    'A pending pod would get a node. Otherwise it has the reason of the phase, or of the first of the next eight that fails.',
  GateEnabled: 'The gate is on, and the policies and the override are valid.',
  GuestReady: "The guest's API server answers, and has Karpenter's CRDs, RBAC and admission policies.",
  CloudReady: "The cluster's cloud role works.",
  ShimReady: 'The platform has generated userdata and resolved images.',
  NodeClassesReady:
    'Every node class has current userdata and images. A class that no NodePool uses does not affect Ready.',
  KarpenterReady: "Karpenter's Deployment is rolled out and available.",
  ApprovalReady: 'Kubelet CSRs are being watched and approved.',
  LaunchesAllowed:
    'The launch gate is open for every node class that a NodePool uses. A limit or hibernation makes it false, and leaves Ready true.',
  NodeVersionSupported: "New nodes' version is within the supported skew. Does not affect Ready.",
  Arm64Ready:
    'On a cluster with both architectures, HyperShift has resolved the arm64 image too. Does not affect Ready.',
  KarpenterUpToDate: 'Karpenter has the version that the policy asks for. Does not affect Ready.',
  NodesUpToDate: 'Appears, as false, while a change replaces nodes or waits to. Does not affect Ready.',
  OtherPoolsFit:
    "Appears, as false, while the platform's own pools autoscale too, or have machine config that Karpenter's nodes lack. Does not affect Ready.",
  WithinLimits:
    "The machines are within the cluster's limits, and the guest has no more CSRs or NodeClaims than real use brings. Does not affect Ready.",
  NodesAllowed: 'Every machine follows aws.allow. Appears only if that is set. Does not affect Ready.',
  NodePoolsReady:
    "The guest has accepted the policy's nodePools. Appears only if there are some. Does not affect Ready.",
  NothingIgnored:
    'Appears, as false, while the Autoprovisioner has a setting or an annotation that has no effect. Does not affect Ready.',
  NodeNamesKnown:
    "Appears, as false, while the DHCP domain of the machines' VPC cannot be read. Does not affect Ready.",
  MachinesTagged:
    "Running machines have the cluster's current tags. Appears only if there are tags and machines. Does not affect Ready.",
};

const REFUSALS: Record<Refusal['reason'], string> = {
  WrongRequester:
    'The sender is neither the bootstrapper nor the node that it names. If no other approver expects it, find out who sent it.',
  WrongShape: "Its subject, usages or extensions are not a kubelet's. The message says which.",
  NoMachine:
    "No NodeClaim's machine has this node name. That is normal for the platform's own nodes. " +
    "For Karpenter's, the message names the likely NodeClaim and the cloud's name for its machine. " +
    "If only the domain differs, correct the network's DHCP options.",
  ForeignMachine:
    "The machine lacks the tags of this cluster's Karpenter. Restore them, or delete the NodeClaim.",
  MachineNotRunning: 'The cloud shows the machine as stopped or ended. Start it, or delete the NodeClaim.',
  RecordTooOld:
    'The cloud has not confirmed the machine in the last minute. Look at the CloudReady condition.',
  AlreadyRegistered:
    'The Node exists already, or the machine has registered under another name. ' +
    'Replace a machine that lost its certificate, by deleting its NodeClaim.',
  ClaimDeleting: 'The NodeClaim is being deleted, so its machine may not join. Do nothing.',
  OutsideWindow:
    'The request is older than the machine, or the machine was launched over 30 minutes before joining. Delete the NodeClaim.',
  NameNotInRecord:
    "It asks for a name or address that the cloud's record of the machine lacks. " +
    "Correct the kubelet's addresses, or the network's DNS domain.",
  NotCounted:
    'The cluster has limits or rules, and the machine has not been checked against them. Look at the WithinLimits condition.',
  OverLimit: "The machine does not fit within the cluster's limits. The operator ends it.",
  NotAllowed: 'The machine breaks the rule of aws.allow that the message names. The operator ends it.',
};

export function troubleshooting(): Promise<string> {
  return page('Troubleshooting', [
    'Start with the cluster. `status` says what blocks it, and how far each machine got:',
    '```sh\nkubectl get autoprovisioners -A\nautoprovision status clusters/demo\n```',
    'No new node joins while the operator is down, and no status changes either. If `status` says that none is running, ' +
      'go to [AutoprovisionDown](operations.md#autoprovisiondown).',
    '## Conditions',
    table(['Condition', 'True when'], rows(CONDITIONS)),
    '## Reasons',
    table(['Reason', 'What to do'], rows(REASONS).sort()),
    '## A CSR stays pending',
    'The operator never denies a request, since it may be for another approver. It leaves the request pending, ' +
      'and gives the reason in an Event in the guest:',
    '```sh\nkubectl -n default get events --field-selector involvedObject.kind=CertificateSigningRequest\n```',
    table(['Reason', 'Meaning, and what to do'], rows(REFUSALS).sort()),
  ]);
}

function rows(meanings: Record<string, string>): string[][] {
  return Object.entries(meanings).map(([name, meaning]) => [code(name), prose(meaning)]);
}
