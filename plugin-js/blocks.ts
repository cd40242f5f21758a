// Each root session's block, kept for as long as the process runs.
//
// Blocks differ in a few sections and in the version that marks each section. So a block is cut at
// its version, and each distinct piece is stored once.

import type { Base } from "./sidecar/wire.ts";

type Kept = { pieces: string[]; snapshot: Base["snapshot"] };

const BLOCKS = Symbol.for("opencode-permits blocks");

export class Blocks {
  readonly #byRoot = new Map<string, Promise<Kept>>();
  readonly #byVersion = new Map<string, Kept>();
  readonly #pieces = new Map<string, string>();

  /** Every version of the shim shares these, so `of` must keep its signature. */
  static get shared(): Blocks {
    const shared = globalThis as { [BLOCKS]?: Blocks };
    shared[BLOCKS] ??= new Blocks();
    return shared[BLOCKS];
  }

  /** `first` gives the block of a root that has none yet. */
  async of(root: string, first: () => Promise<Base | undefined>): Promise<Base> {
    const kept = this.#byRoot.get(root) ?? first().then((base) => this.#keep(base));
    this.#byRoot.set(root, kept);
    const { pieces, snapshot } = await kept;
    return { text: pieces.join(snapshot?.version), snapshot };
  }

  #keep(base: Base | undefined): Kept {
    if (!base?.snapshot) return { pieces: [base?.text ?? ""], snapshot: undefined };
    const { version, map } = base.snapshot;
    const kept = this.#byVersion.get(version) ?? {
      pieces: base.text.split(version).map((piece) => this.#once(piece)),
      snapshot: { ...base.snapshot, map: this.#once(map) },
    };
    this.#byVersion.set(version, kept);
    return kept;
  }

  #once(piece: string): string {
    // A slice of a string keeps the whole string in memory, and a copy does not.
    const stored = this.#pieces.get(piece) ?? Buffer.from(piece).toString();
    this.#pieces.set(stored, stored);
    return stored;
  }
}
