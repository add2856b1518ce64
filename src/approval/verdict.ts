import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import type { Claim } from '../contracts/claim.ts';
import type { Machine } from '../contracts/cloud.ts';
import { refuse, type KubeletRequest, type Refusal } from './shape.ts';

export const MAX_RECORD_AGE_MS = 60_000;
/** Twice the time that Karpenter gives a machine to register. */
export const JOIN_WINDOW_MS = 30 * 60_000;
export const CLOCK_SKEW_MS = 60_000;

/** What the cloud said of a machine, and a claim that names it. */
export interface Candidate {
  /** Undefined if the NodeClaim is gone. Such a machine gets no approval, but still blocks older ones of its name. */
  claim: Claim | undefined;
  machine: Machine;
  /** When the cloud was asked. */
  fetchedAt: number;
}

type Claimed = Candidate & { claim: Claim };

export interface Evidence {
  candidates: Candidate[];
  nodeExists: boolean;
  now: number;
}

export type Verdict =
  { approved: true; claim: Claim; machine: Machine } | { approved: false; claim?: Claim; refusal: Refusal };

/** Approves a well-shaped request only where the cloud's record of a claimed machine supports all of it. */
export function decide(request: KubeletRequest, evidence: Evidence): Verdict {
  const claimed = currentOwnersOf(request.nodeName, evidence.candidates).filter(
    (candidate): candidate is Claimed => candidate.claim !== undefined,
  );
  const verdicts = claimed.map((candidate): Verdict => {
    const { claim, machine } = candidate;
    const refusal = refusalFor(request, candidate, evidence);
    return refusal ? { approved: false, claim, refusal } : { approved: true, claim, machine };
  });
  const message = `no NodeClaim has a machine that the cloud calls ${request.nodeName}`;
  return (
    verdicts.find((verdict) => verdict.approved) ??
    verdicts[0] ?? { approved: false, refusal: { reason: 'NoMachine', message } }
  );
}

/**
 * The candidates of the one machine that has the name now. Addresses, and so names, are reused, so that is the newest.
 * There are none if the cloud's record does not tell which that is.
 */
function currentOwnersOf(nodeName: string, candidates: Candidate[]): Candidate[] {
  const named = candidates.filter(({ machine }) => machine.nodeNames.includes(nodeName));
  const latest = named.reduce((time, { machine }) => Math.max(time, machine.launchedAt), -Infinity);
  const newest = named.filter(({ machine }) => machine.launchedAt === latest);
  // Launch times are in whole seconds, so two can be equal.
  const live = newest.filter(({ machine }) => machine.state === 'live');
  const owners = live.length > 0 ? live : newest;
  return new Set(owners.map(({ machine }) => machine.id)).size === 1 ? owners : [];
}

function refusalFor(request: KubeletRequest, candidate: Claimed, evidence: Evidence): Refusal | undefined {
  const { claim, machine, fetchedAt } = candidate;
  if (evidence.now - fetchedAt > MAX_RECORD_AGE_MS) {
    return refuse('RecordTooOld', `the cloud has not confirmed ${machine.id} in the last minute`);
  }
  if (!machine.owned) {
    return refuse('ForeignMachine', `${machine.id} is not tagged as this cluster's Karpenter's`);
  }
  if (machine.state !== 'live') return refuse('MachineNotRunning', `${machine.id} is not running`);
  // An earlier machine with the same name may have left this request behind.
  if (!(request.createdAt >= machine.launchedAt - CLOCK_SKEW_MS)) {
    return refuse('OutsideWindow', `the request is older than ${machine.id}`);
  }
  if (request.kind === 'first-client') return firstClientRefusal(request, candidate, evidence);
  if (claim.nodeName !== undefined && claim.nodeName !== request.nodeName) {
    return refuse('AlreadyRegistered', `${machine.id} is registered as ${claim.nodeName}`);
  }
  const unknown = unknownName(request, machine);
  if (unknown === undefined) return undefined;
  return refuse('NameNotInRecord', `the cloud's record of ${machine.id} does not show ${unknown}`);
}

/** The bootstrap credential is shared by all machines, so it is trusted only while this one is joining. */
function firstClientRefusal(
  request: KubeletRequest,
  { claim, machine }: Claimed,
  { nodeExists, now }: Evidence,
): Refusal | undefined {
  if (nodeExists) return refuse('AlreadyRegistered', `Node ${request.nodeName} already exists`);
  if (claim.nodeName !== undefined) {
    return refuse('AlreadyRegistered', `NodeClaim ${claim.metadata.name} is already registered`);
  }
  if (claim.deleting) return refuse('ClaimDeleting', `NodeClaim ${claim.metadata.name} is being deleted`);
  if (now - machine.launchedAt > JOIN_WINDOW_MS) {
    return refuse('OutsideWindow', `${machine.id} was launched too long ago to be joining`);
  }
  return undefined;
}

function unknownName(request: KubeletRequest, machine: Machine): string | undefined {
  const dnsNames = machine.dnsNames.map(canonicalName);
  const addresses = machine.addresses.map(canonicalAddress);
  return (
    request.dnsNames.find((name) => !dnsNames.includes(canonicalName(name))) ??
    request.addresses.find((address) => !isIP(address) || !addresses.includes(canonicalAddress(address)))
  );
}

/** Only ASCII is folded: some other letters have ASCII lower cases. */
function canonicalName(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => letter.toLowerCase()).replace(/\.$/, '');
}

function canonicalAddress(address: string): string {
  return isIP(address) ? ipaddr.parse(address).toNormalizedString() : address;
}
