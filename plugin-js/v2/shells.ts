// Follows a shell call's process on v2, which may go on after the call has returned.
//
// A call can outlive the adapter that wrapped it, through a reload or an upgrade. So which work has
// which shell is read from the project's work, and is not kept here.

import { BoundedMap } from "../bounded.ts";
import type { Project } from "../project.ts";
import type { Work } from "../sidecar/work.ts";

const EXIT_BOUND = 1000;

export class Shells {
  readonly #project: Project;
  readonly #exited = new BoundedMap<string, true>(EXIT_BOUND);

  constructor(project: Project) {
    this.#project = project;
  }

  /** Guesses which call is about to start `command`. The host's hook names no call or session. */
  starting(command: string): Work | undefined {
    for (const work of this.#project.works()) {
      const { fact, state, spawned } = work;
      if (state !== "running" || spawned || fact.kind !== "call" || fact.command !== command)
        continue;
      work.spawned = true;
      return work;
    }
  }

  /** Reads the result, not the input, because the user can move any command to the background. */
  returned(work: Work, metadata: Record<string, unknown> | undefined): void {
    const shell = metadata?.status === "running" ? metadata.shellID : undefined;
    // A quick command's exit can be reported before its call returns, and is not reported again.
    if (typeof shell === "string" && !this.#exited.has(shell)) work.update({ shell });
  }

  exited(shell: string): void {
    this.#exited.set(shell, true);
    this.endExited();
  }

  /** Also call when a call has returned, since an earlier adapter's wrapper hears of no exit. */
  endExited(): void {
    for (const work of this.#project.works()) {
      if (work.fact.kind === "call" && this.#exited.has(work.fact.shell ?? "")) work.end();
    }
  }
}
