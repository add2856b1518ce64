// Whether a machine could join, judged by what the cloud launched it with.
import type { MachineRecord, PlatformPart } from './kinds.ts';
import { allowTime } from './step.ts';
import { TokenLedger } from './tokens.ts';

/** For the operator to see that a token has died, and for the guest's API server to put a new policy into force. */
export const REACTION_MS = 10_000;
/** After a fault, the operator may take 30 s to give up on a silent connection, and back off for as long again. */
export const RECOVERY_MS = 60_000;
/** Our own watch of the tokens can be behind the operator's, as after a restart of the API server. */
const CATCH_UP_MS = 45_000;

export type LaunchVerdict =
  /** `note` is for the tally. */
  { isAllowed: true; note: string } | { isAllowed: false; flaw: string };

export class LaunchJudge {
  readonly #platform: PlatformPart;
  readonly #tokens: TokenLedger;

  constructor(platform: PlatformPart) {
    this.#platform = platform;
    this.#tokens = new TokenLedger(platform.tokenSource);
  }

  /** `faultsEndAt` is when the last fault ended, or Infinity while one lasts. */
  async judge({ boot, launchedAt }: MachineRecord, faultsEndAt: number): Promise<LaunchVerdict> {
    if (!boot) return { isAllowed: true, note: 'it needs no userdata' };
    // A class is closed until the operator has filled it in, so neither a delay nor a fault excuses these.
    const token = await this.#platform.tokenIn(boot.userData);
    if (!token) return { isAllowed: false, flaw: 'no userdata of ours' };
    if (!boot.hasOurImage) return { isAllowed: false, flaw: 'an image that is not ours' };
    await allowTime(CATCH_UP_MS, () => this.#tokens.endOf(token) !== undefined);
    const diedAt = this.#tokens.endOf(token);
    if (diedAt === undefined) return { isAllowed: false, flaw: 'a token that the platform never issued' };

    if (launchedAt < diedAt) return { isAllowed: true, note: 'a live token' };
    if (launchedAt < diedAt + REACTION_MS) return { isAllowed: true, note: 'a token that had just died' };
    // Tokens die ahead of their time here, so the deadline in the guest's policy cannot stand in for the operator.
    if (launchedAt < faultsEndAt + RECOVERY_MS)
      return { isAllowed: true, note: 'a token that died near a fault' };
    return { isAllowed: false, flaw: `a token that had been dead for ${launchedAt - diedAt} ms` };
  }

  stop(): void {
    this.#tokens.stop();
  }
}
