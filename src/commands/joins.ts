// Works out how far each machine has got with joining, from the guest cluster's NodeClaims, CSRs and Events.
import * as z from 'zod';
import { OPERATOR } from '../api/names.ts';
import {
  approvedClaimOf,
  CLIENT_SIGNER,
  Csr,
  isPendingKubeletCsr,
  SERVING_SIGNER,
  type ClientRequest,
} from '../approval/csr.ts';
import { checkShape } from '../approval/shape.ts';
import type { Claim } from '../contracts/claim.ts';
import type { Bootstrapper } from '../contracts/platform.ts';
import { ClaimObject, NodeClaims } from '../karpenter/claims.ts';
import type { KubeClient } from '../kube/client/client.ts';
import { ignoring } from '../kube/client/errors.ts';
import { findCondition } from '../kube/objects/metadata.ts';
import { Csrs, Events } from '../kube/objects/resources.ts';
import { listReadable } from './list-readable.ts';

/** `none` means that there is no CSR: none was sent yet, or Kubernetes deleted it an hour after its approval. */
export type RequestState = 'none' | ClientRequest['state'];

export interface JoinRequest {
  name: string;
  kind: 'client' | 'serving';
  state: ClientRequest['state'];
  node: string | undefined;
  claim: string | undefined;
  reason: string | undefined;
  message: string | undefined;
}

export interface MachineProgress {
  claim: string;
  providerID: string | undefined;
  node: string | undefined;
  deleting: boolean;
  launched: boolean;
  clientCSR: RequestState;
  registered: boolean;
  servingCSR: RequestState;
  /** Why the machine is stuck: the reason that its CSR was refused or denied, or why its launch failed. */
  problem: string | undefined;
}

export interface Joins {
  machines: MachineProgress[];
  /** The kubelet CSRs that are not approved, including those that match no NodeClaim. */
  requests: JoinRequest[];
  /** Each machine's request for a client certificate, by the name of its claim. */
  clientRequests: Map<string, ClientRequest>;
}

export interface GuestRecords {
  claims: Claim[];
  csrs: Csr[];
  refusals: RefusalEvent[];
}

const RefusalEvent = z.object({
  involvedObject: z.object({ uid: z.string() }),
  related: z.object({ name: z.string() }).optional(),
  reason: z.string(),
  message: z.string(),
  lastTimestamp: z.string(),
});
type RefusalEvent = z.infer<typeof RefusalEvent>;

export async function readGuestRecords(guest: KubeClient): Promise<GuestRecords> {
  const fieldSelector = `involvedObject.kind=${Csrs.kind},source=${OPERATOR}`;
  const [claims = [], csrs, refusals] = await Promise.all([
    ignoring([404], listReadable(guest, NodeClaims, ClaimObject)),
    listReadable(guest, Csrs, Csr),
    listReadable(guest, Events, RefusalEvent, { namespace: 'default', fieldSelector }),
  ]);
  return { claims, csrs, refusals };
}

export function traceJoins(records: GuestRecords, bootstrapper: Bootstrapper): Joins {
  const requests = describeRequests(records, bootstrapper);
  const byClaim = new Map<string, JoinRequest[]>(records.claims.map(({ metadata }) => [metadata.name, []]));
  for (const request of requests) byClaim.get(request.claim ?? '')?.push(request);
  const clientRequests = new Map<string, ClientRequest>();
  for (const [claimName, own] of byClaim) {
    const request = decisive(own, 'client');
    if (request) clientRequests.set(claimName, request);
  }
  return {
    clientRequests,
    machines: records.claims.map((claim) => progressOf(claim, byClaim.get(claim.metadata.name) ?? [])),
    requests: requests.filter(({ state }) => state !== 'approved'),
  };
}

/** Describes every kubelet CSR, oldest first. */
function describeRequests(records: GuestRecords, bootstrapper: Bootstrapper): JoinRequest[] {
  const { claims, csrs, refusals } = records;
  const claimByNode = new Map(claims.map(({ nodeName, metadata }) => [nodeName, metadata.name]));
  const latestRefusals = new Map(refusals.toSorted(byTime).map((event) => [event.involvedObject.uid, event]));

  const describe = (csr: Csr): JoinRequest => {
    const { metadata, spec, status } = csr;
    const shape = checkShape(csr, bootstrapper);
    const node = 'nodeName' in shape ? shape.nodeName : undefined;
    const denial = status.conditions.find(({ type }) => type === 'Denied' || type === 'Failed');
    const approval = findCondition(status.conditions, 'Approved');
    const refusal = isPendingKubeletCsr(csr) ? latestRefusals.get(metadata.uid) : undefined;
    const claimOfNode = node && claimByNode.get(node);
    return {
      name: metadata.name,
      kind: spec.signerName === CLIENT_SIGNER ? 'client' : 'serving',
      state: stateOf({ denial, approval, refusal }),
      node,
      claim: approvedClaimOf(csr) ?? refusal?.related?.name ?? claimOfNode,
      reason: denial?.type ?? refusal?.reason,
      message: denial?.message ?? refusal?.message,
    };
  };
  return csrs
    .filter(({ spec }) => [CLIENT_SIGNER, SERVING_SIGNER].includes(spec.signerName))
    .sort((a, b) => a.metadata.creationTimestamp.localeCompare(b.metadata.creationTimestamp))
    .map(describe);
}

/** Times are in whole seconds. Of two Events in one second, the later is the one that has found the claim. */
function byTime(a: RefusalEvent, b: RefusalEvent): number {
  const hasClaim = ({ related }: RefusalEvent): number => (related ? 1 : 0);
  return a.lastTimestamp.localeCompare(b.lastTimestamp) || hasClaim(a) - hasClaim(b);
}

/** Anyone can send another CSR in a machine's name, so an approved CSR counts for more than a later one. */
function decisive(requests: JoinRequest[], kind: JoinRequest['kind']): JoinRequest | undefined {
  const ofKind = requests.filter((request) => request.kind === kind);
  return ofKind.find(({ state }) => state === 'approved') ?? ofKind.at(-1);
}

function stateOf(found: Record<'denial' | 'approval' | 'refusal', object | undefined>): JoinRequest['state'] {
  if (found.denial) return 'denied';
  if (found.approval) return 'approved';
  return found.refusal ? 'refused' : 'pending';
}

function progressOf(claim: Claim, requests: JoinRequest[]): MachineProgress {
  const client = decisive(requests, 'client');
  const serving = decisive(requests, 'serving');
  const registered = claim.nodeName !== undefined;
  const stuckOn = [registered ? undefined : client, serving].find((request) => request?.reason);
  return {
    claim: claim.metadata.name,
    providerID: claim.providerID,
    node: claim.nodeName ?? client?.node,
    deleting: claim.deleting,
    launched: claim.providerID !== undefined,
    clientCSR: registered ? 'approved' : (client?.state ?? 'none'),
    registered,
    servingCSR: serving?.state ?? 'none',
    problem: stuckOn?.reason ?? claim.launchProblem,
  };
}
