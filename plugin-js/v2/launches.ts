// Follows a shell call on v2 from its admission until its process starts.
//
// v2 calls `create.before`, then `evaluate` and perhaps a prompt for each permission, and then
// starts the process. Only `create.before` gives the environment, and only `evaluate` names the
// call, but both run on one fiber. No hook comes after a prompt, so a command that has given up
// its pools waits for them again by holding that fiber back.

import type { ShellCreateBefore } from "@opencode/plugin/promise/shell";
import { Command } from "../command.ts";
import type { Project } from "../project.ts";
import type { Work } from "../sidecar/work.ts";
import { Brake, currentFiber, type Fiber } from "./fiber.ts";

/** What `evaluate` and a prompt's event both say of the call that needs permission. */
interface Question {
  sessionID: string;
  source?: { messageID: string; id: string };
}

export class Launch extends Command {
  /** Why it did not get its pools back. The host knows only that the tool was interrupted. */
  refusal: unknown;
  /** What the host is about to start, if the latest permission was evaluated on the way there. */
  process: { shell: ShellCreateBefore; brake: Brake } | undefined;

  /** Goes without pools for as long as a prompt `isOpen`. */
  async sitOut(isOpen: () => Promise<boolean>): Promise<void> {
    const { process } = this;
    if (!process?.brake.fitted) return;
    const { shell, brake } = process;
    const retake = async () => {
      await this.retakePools().catch((error) => {
        this.refusal = error;
        throw error;
      });
      Object.assign(shell.env, this.environment);
    };
    // This is a loop because the fiber can also wake while it is still opening the prompt.
    while (!this.withoutPools) {
      // Events lag, so the prompt may have been answered and the process started. Neither has
      // happened if the prompt is open at some moment, and the fiber has not moved since before it.
      const { wakings } = brake;
      if (!(await isOpen()) || this.process !== process || this.withoutPools) return;
      if (brake.wakings !== wakings) continue;
      this.giveUpPools();
      await brake.holdNextWaking(retake);
    }
  }
}

export class Launches {
  readonly #project: Project;
  readonly #byCall = new WeakMap<Work, Launch>();
  readonly #shells = new WeakMap<Fiber, ShellCreateBefore>();

  constructor(project: Project) {
    this.#project = project;
  }

  add(call: Work): Launch {
    const launch = new Launch(this.#project, call);
    this.#byCall.set(call, launch);
    return launch;
  }

  /** Call from `create.before`. */
  creating(shell: ShellCreateBefore): void {
    const fiber = currentFiber();
    if (fiber) this.#shells.set(fiber, shell);
  }

  /** Call from `evaluate`. It corrects the guess that was made from the command's text. */
  evaluating(question: Question): void {
    const launch = this.find(question);
    if (!launch) return;
    const fiber = currentFiber();
    const shell = fiber && this.#shells.get(fiber);
    launch.process = shell && { shell, brake: Brake.on(fiber) };
    if (!shell) return;
    launch.call.spawned = true;
    Object.assign(shell.env, launch.environment);
  }

  /** Undefined if several calls have the same id, as those inside Code Mode do. */
  find({ sessionID, source }: Question): Launch | undefined {
    const calls = source ? this.#project.calls(sessionID, source.messageID, source.id) : [];
    const launches = calls.flatMap((call) => this.#byCall.get(call) ?? []);
    return launches.length === 1 ? launches[0] : undefined;
  }
}
