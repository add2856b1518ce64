// What the tests of the launch gate ask of a guest that has the real Karpenter.
import { expect } from 'vitest';
import { findCondition } from '../../../src/kube/objects/metadata.ts';
import { NodePools } from '../../../src/sandbox/stand-ins/karpenter/api.ts';

export const SKIPS_POOL = /ignoring nodepool, not ready/;

export async function gateOf(guest, name: string) {
  return (await guest.status()).nodeClasses?.find((each) => each.name === name);
}

/** Waits until the class is closed for this reason, and Karpenter's pool of that name shows it. */
export async function expectClosed(guest, name: string, reason: string) {
  await expect.poll(() => gateOf(guest, name)).toMatchObject({ launchesAllowed: false, reason });
  const ready = async () =>
    findCondition((await guest.get(NodePools, name)).status?.conditions ?? [], 'Ready');
  await expect.poll(ready).toMatchObject({ status: 'False' });
}

/** Waits until Karpenter has logged this since the call, which shows that it has tried or decided something. */
export function karpenterLogs(guest, pattern: RegExp) {
  const count = () =>
    guest.karpenters().flatMap(({ program }) =>
      program
        .logs()
        .split('\n')
        .filter((line) => pattern.test(line)),
    ).length;
  const before = count();
  return () => expect.poll(count).toBeGreaterThan(before);
}

export const liveClaims = (guest, pool: string) =>
  guest.claims(pool).filter(({ metadata }) => !metadata.deletionTimestamp);
