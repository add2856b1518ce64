// A guest's NodePools, drifted nodes and machines that have not joined, for `status` and for the tenant. Pure.
import type { NodeClassStatus } from '../../api/node-class-status.ts';
import type { ClientRequest } from '../../approval/csr.ts';
import type { Claim } from '../../contracts/claim.ts';
import type { NodePool } from '../../karpenter/node-pools.ts';
import { oneLine, timestamp } from '../../util/text.ts';

/** The last stage that a machine has reached. The next after these is the registration of its Node. */
export type Stage = 'Created' | 'Launched' | 'CertificateRequested' | 'CertificateApproved';

export interface UnjoinedMachine {
  claim: string;
  nodePool: string | undefined;
  nodeClass: string;
  instanceID: string | undefined;
  /** A time and not an age, so that it does not change while the machine waits. */
  createdAt: string;
  stage: Stage;
  likelyCause: string;
}

export interface NodePoolSummary {
  name: string;
  nodeClass: string;
  ready: boolean;
  nodes: number;
  unjoined: number;
  drifted: number;
}

export interface Overview {
  nodePools: NodePoolSummary[];
  /** Oldest first. */
  unjoinedMachines: UnjoinedMachine[];
  driftedNodes: number;
}

export interface GuestFacts {
  claims: Claim[];
  nodePools: NodePool[];
  nodeClasses: NodeClassStatus[];
  /** Each machine's request for its first certificate, by the name of its claim. */
  requests: ReadonlyMap<string, ClientRequest>;
  isOperatorAbsent?: boolean;
  now: number;
}

/** Most machines have joined by this age. Until then, one that shows no fault is taken to be starting. */
export const USUAL_JOIN_MS = 5 * 60_000;

const STILL_STARTING: Record<Stage, string> = {
  Created: 'Karpenter has not launched it yet.',
  Launched: 'It is probably still booting.',
  CertificateRequested: 'Its certificate request is being checked.',
  CertificateApproved: 'Its kubelet is probably about to register.',
};

const OVERDUE: Record<Stage, string> = {
  Created: 'Karpenter has not launched it, and gives no reason. Check that Karpenter is running.',
  Launched:
    'No certificate request has come from it, so it probably cannot fetch its configuration or reach the ' +
    "API server. Check its subnet's routes, its security groups, any proxy and its clock, and read its console log.",
  CertificateRequested: 'Its certificate request has had no answer. Look at the condition ApprovalReady.',
  CertificateApproved:
    "It has its certificate, but no Node has registered for it. Read its kubelet's log, and check that the " +
    "cloud controller gives the Node the machine's provider ID.",
};

export function overviewOf(facts: GuestFacts): Overview {
  const { claims, nodePools, nodeClasses } = facts;
  const classes = new Map(nodeClasses.map((nodeClass) => [nodeClass.name, nodeClass]));
  const unjoined = claims.filter(({ nodeName }) => nodeName === undefined).sort(byAge);
  return {
    nodePools: summarizePools(nodePools, claims),
    unjoinedMachines: unjoined.map((claim) => describe(claim, classes.get(claim.className), facts)),
    driftedNodes: claims.filter(isDriftedNode).length,
  };
}

function summarizePools(pools: NodePool[], claims: Claim[]): NodePoolSummary[] {
  const byName = new Map<string | undefined, NodePoolSummary>();
  for (const { metadata, className, isReady } of pools) {
    const { name } = metadata;
    byName.set(name, { name, nodeClass: className, ready: isReady, nodes: 0, unjoined: 0, drifted: 0 });
  }
  for (const claim of claims) {
    const pool = byName.get(claim.poolName);
    if (!pool) continue;
    if (claim.nodeName === undefined) pool.unjoined += 1;
    else pool.nodes += 1;
    if (isDriftedNode(claim)) pool.drifted += 1;
  }
  return [...byName.values()].sort((a, b) => (a.name < b.name ? -1 : 1));
}

function describe(claim: Claim, nodeClass: NodeClassStatus | undefined, facts: GuestFacts): UnjoinedMachine {
  const request = facts.requests.get(claim.metadata.name);
  return {
    claim: claim.metadata.name,
    nodePool: claim.poolName,
    nodeClass: claim.className,
    // Every provider's ID ends with the machine's own name.
    instanceID: claim.providerID?.split('/').at(-1),
    createdAt: timestamp(claim.createdAt),
    stage: stageOf(claim, request),
    likelyCause: oneLine(likelyCause(claim, request, nodeClass, facts)),
  };
}

function stageOf({ providerID }: Claim, request: ClientRequest | undefined): Stage {
  if (providerID === undefined) return 'Created';
  if (!request) return 'Launched';
  return request.state === 'approved' ? 'CertificateApproved' : 'CertificateRequested';
}

/** What is known comes before what is guessed. */
function likelyCause(
  claim: Claim,
  request: ClientRequest | undefined,
  nodeClass: NodeClassStatus | undefined,
  { isOperatorAbsent, now }: GuestFacts,
): string {
  const stage = stageOf(claim, request);
  if (claim.deleting && !claim.hasTimedOut) return 'Its NodeClaim is being deleted.';
  if (stage === 'Created' && claim.launchProblem) return `Karpenter cannot launch it: ${claim.launchProblem}`;
  if (request?.state === 'refused' || request?.state === 'denied') {
    return `Its certificate request was ${request.state} (${request.reason ?? ''}). ${request.message ?? ''}`;
  }
  if (isOperatorAbsent && stage !== 'CertificateApproved') {
    return 'No operator is running, so its certificate cannot be approved.';
  }
  // A class with reason LaunchesFailing closed because of machines like this one, and so explains nothing.
  const isClassBroken = nodeClass?.launchesAllowed === false && nodeClass.reason !== 'LaunchesFailing';
  if (isClassBroken && stage === 'Created') {
    return `Its node class may not launch (${nodeClass.reason}). ${nodeClass.message ?? ''}`;
  }
  if (now - claim.createdAt < USUAL_JOIN_MS) return STILL_STARTING[stage];
  if (stage === 'Launched' && Date.parse(nodeClass?.tokenExpiresAt ?? '') <= now) {
    return "The token in its node class's userdata has expired, so it cannot boot.";
  }
  return OVERDUE[stage];
}

function isDriftedNode({ isDrifted, nodeName }: Claim): boolean {
  return isDrifted && nodeName !== undefined;
}

function byAge(a: Claim, b: Claim): number {
  return a.createdAt - b.createdAt || (a.metadata.name < b.metadata.name ? -1 : 1);
}
