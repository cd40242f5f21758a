// Follows a shell call's process on v2, which may go on after the call has returned.

import type { Project } from "../project.ts";
import type { Work } from "../sidecar/work.ts";

const EXITS_KEPT = 1000;

export class Shells {
  static readonly #byProject = new WeakMap<Project, Shells>();
  readonly #project: Project;
  readonly #unstarted = new Set<Work>();
  readonly #exited = new Set<string>();

  /** An edit to the options loads the adapter again, while calls from before it are queued. */
  static of(project: Project): Shells {
    const shells = Shells.#byProject.get(project) ?? new Shells(project);
    Shells.#byProject.set(project, shells);
    return shells;
  }

  private constructor(project: Project) {
    this.#project = project;
  }

  expect(work: Work): void {
    if (work.fact.kind === "call" && work.fact.command) this.#unstarted.add(work);
  }

  forget(work: Work): void {
    this.#unstarted.delete(work);
  }

  /** The call that is about to start `command`. The host's hook gives nothing else to go by. */
  starting(command: string): Work | undefined {
    const work = [...this.#unstarted].find(
      (w) => "command" in w.fact && w.fact.command === command,
    );
    if (work) this.forget(work);
    return work;
  }

  /** By the result, not the input: the user can move any command to the background. */
  returned(work: Work, metadata: Record<string, unknown> | undefined): void {
    const shell = metadata?.status === "running" ? metadata.shellID : undefined;
    // A quick command's exit is reported before its call returns.
    if (typeof shell === "string" && !this.#exited.has(shell)) work.update({ shell });
  }

  exited(shell: string): void {
    this.#exited.add(shell);
    const [oldest = shell] = this.#exited;
    if (this.#exited.size > EXITS_KEPT) this.#exited.delete(oldest);
    for (const work of this.#project.link.works.values()) {
      if ("shell" in work.fact && work.fact.shell === shell) work.end();
    }
  }
}
