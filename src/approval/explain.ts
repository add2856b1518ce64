import type { Claim } from '../contracts/claim.ts';
import type { Machine } from '../contracts/cloud.ts';
import { oneLine, someOf } from '../util/text.ts';
import type { Refusal } from './shape.ts';

/** A NodeClaim, and the cloud's record of its machine. */
export interface ClaimedMachine {
  claim: Claim;
  machine: Machine;
}

const MAX_NAME_LENGTH = 253;

/** The message of a refused CSR. `asked` is the node name in it, and `sender` the machine that probably sent it. */
export function explainRefusal(refusal: Refusal, asked: string, sender: ClaimedMachine | undefined): string {
  const message = `Left pending: ${refusal.message}`;
  if (!sender) return message;
  const { claim, machine } = sender;
  const given =
    machine.nodeNames.length > 0
      ? `the cloud calls that claim's machine ${someOf(machine.nodeNames)}`
      : "the cloud gives that claim's machine no name";
  const sentences = [
    message,
    `It probably belongs to NodeClaim ${claim.metadata.name}`,
    `It asks for the node name ${oneLine(asked, MAX_NAME_LENGTH)}, and ${given}`,
  ];
  if (refusal.reason === 'NoMachine' && !machine.nodeNames.includes(asked)) {
    sentences.push(
      "Check the domain name in the network's DHCP options, and whatever else sets the host name",
    );
  }
  return `${sentences.join('. ')}.`;
}
