// Follows a shell call's process on v2, which may go on after the call has returned.

import { BoundedMap } from "../bounded.ts";
import type { Project } from "../project.ts";
import type { Work } from "../sidecar/work.ts";

const EXIT_BOUND = 1000;

export class Shells {
  static readonly #byProject = new WeakMap<Project, Shells>();
  /** The calls that have been admitted, and whose command has not yet started. */
  readonly #unstarted = new Set<Work>();
  /** The work of each shell that has outlived its call, by the shell's id. */
  readonly #background = new Map<string, Work>();
  readonly #exited = new BoundedMap<string, true>(EXIT_BOUND);

  /** There is one for each project, because calls outlive the adapter when options are edited. */
  static of(project: Project): Shells {
    const shells = Shells.#byProject.get(project) ?? new Shells();
    Shells.#byProject.set(project, shells);
    return shells;
  }

  expect(work: Work): void {
    if (work.fact.kind === "call" && work.fact.command) this.#unstarted.add(work);
  }

  forget(work: Work): void {
    this.#unstarted.delete(work);
  }

  /** Finds the call that is about to start `command`. The host's hook names no call or session. */
  starting(command: string): Work | undefined {
    const work = [...this.#unstarted].find(
      (w) => "command" in w.fact && w.fact.command === command,
    );
    if (work) this.forget(work);
    return work;
  }

  /** Reads the result, not the input, because the user can move any command to the background. */
  returned(work: Work, metadata: Record<string, unknown> | undefined): void {
    const shell = metadata?.status === "running" ? metadata.shellID : undefined;
    // A quick command's exit can be reported before its call returns, and is not reported again.
    if (typeof shell !== "string" || this.#exited.has(shell)) return;
    this.#background.set(shell, work);
    work.update({ shell });
  }

  exited(shell: string): void {
    this.#exited.set(shell, true);
    this.#background.get(shell)?.end();
    this.#background.delete(shell);
  }
}
