/** How often each step was tried and took effect, and what came of it all. It shows a run that proves nothing. */
export class Tally {
  readonly #steps = new Map<string, { tried: number; effective: number }>();
  readonly #outcomes = new Map<string, Map<string, number>>();

  constructor(steps: string[] = []) {
    for (const name of steps) this.#steps.set(name, { tried: 0, effective: 0 });
  }

  get steps(): number {
    return [...this.#steps.values()].reduce((sum, { tried }) => sum + tried, 0);
  }

  step(name: string, tookEffect: boolean): void {
    const { tried = 0, effective = 0 } = this.#steps.get(name) ?? {};
    this.#steps.set(name, { tried: tried + 1, effective: effective + Number(tookEffect) });
  }

  saw(outcome: string, kind: string): void {
    const counts = this.#outcomes.get(outcome) ?? new Map<string, number>();
    this.#outcomes.set(outcome, counts.set(kind, (counts.get(kind) ?? 0) + 1));
  }

  /** The steps that never took effect. */
  idle(): string[] {
    return [...this.#steps].filter(([, { effective }]) => effective === 0).map(([name]) => name);
  }

  tables(kinds: readonly string[]): string {
    const row = (name: string, cells: (string | number)[]): string =>
      name.padEnd(52) + cells.map((cell) => String(cell).padStart(16)).join('');
    const outcomes = [...this.#outcomes].sort(([a], [b]) => a.localeCompare(b));
    return [
      row('Step', ['tried', 'took effect']),
      ...[...this.#steps].map(([name, { tried, effective }]) => row(name, [tried, effective])),
      '',
      row('Seen', [...kinds]),
      ...outcomes.map(([name, counts]) =>
        row(
          name,
          kinds.map((kind) => counts.get(kind) ?? 0),
        ),
      ),
    ].join('\n');
  }
}
