// Keeps track of a package's build for the launcher: whether it is under way, and when to try again.

import { build } from "./package.js";

const LONGEST_REST_MS = 300_000;

export class Build {
  /** Why the last attempt failed, if it did. */
  fault: string | undefined;
  readonly #patienceMs: number;
  #command: string[] | undefined;
  #beganAt: number | undefined;
  #failures = 0;
  #notBefore = 0;

  constructor(patienceMs: number) {
    this.#patienceMs = patienceMs;
  }

  get running(): boolean {
    return this.#beganAt !== undefined;
  }

  /** Why work that may run without a sidecar should not wait for this, if there is a reason. */
  get doubt(): string | undefined {
    const slow = performance.now() - (this.#beganAt ?? Infinity) > 6 * this.#patienceMs;
    return this.fault ?? (slow ? "the sidecar is still being built" : undefined);
  }

  /** Undefined until there is a build. Begins an attempt if one is due. */
  command(): string[] | undefined {
    if (!this.#command && !this.running && performance.now() >= this.#notBefore) void this.#try();
    return this.#command;
  }

  /** The build may have been cleared by the time that the next sidecar is needed. */
  forget(): void {
    this.#command = undefined;
  }

  async #try(): Promise<void> {
    this.#beganAt = performance.now();
    try {
      this.#command = await build();
      this.fault = undefined;
      this.#failures = 0;
    } catch (error) {
      this.fault = (error as Error).message;
      // A machine can be offline all day, and each attempt costs seconds of CPU.
      const restMs = this.#patienceMs * 2 ** this.#failures++;
      this.#notBefore = performance.now() + Math.min(restMs, LONGEST_REST_MS);
    } finally {
      this.#beganAt = undefined;
    }
  }
}
