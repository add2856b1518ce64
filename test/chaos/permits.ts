/** A request that was decided just before its order was withdrawn may be held up for this long. */
const IN_FLIGHT_MS = 20_000;

interface DrainOrder {
  from: number;
  until: number;
  /** The one claim whose deletion was in flight when the order was withdrawn. */
  straggler?: string;
}

/** The causes that allow one cluster's nodes to end. */
export class Permits {
  /** Its deletion has been asked for, and no platform pause has held it since. */
  isDeleting = false;
  /** Claims that were deleted for a cause, by name. */
  readonly claims = new Map<string, string>();
  readonly #orders: DrainOrder[] = [];

  orderDrain(): void {
    if (this.#orders.at(-1)?.until !== Infinity) this.#orders.push({ from: Date.now(), until: Infinity });
  }

  withdrawDrain(): void {
    const order = this.#orders.at(-1);
    if (order?.until === Infinity) order.until = Date.now();
  }

  /** Whether the operator had cause to delete this claim at that time. If so, its machine may end. */
  allowsDeleting(claim: string, at: number): boolean {
    if (this.isDeleting || this.claims.has(claim)) return true;
    const order = this.#orders.findLast(({ from }) => from <= at);
    if (!order || at > order.until + IN_FLIGHT_MS) return false;
    if (at > order.until && (order.straggler ??= claim) !== claim) return false;
    this.claims.set(claim, 'drain');
    return true;
  }
}
