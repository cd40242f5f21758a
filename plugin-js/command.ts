// A shell call's command, which holds no pools while the user is asked whether it may run.
//
// Work only moves forward, so a call that has given up its pools cannot wait for them again. It
// keeps its step, and a second work waits in its place once the user has agreed.

import type { Project } from "./project.ts";
import type { Call } from "./sidecar/wire.ts";
import { failure, type Work } from "./sidecar/work.ts";

/** The ending of the name of the file that a tool is given, such as ".ts". */
export function suffixIn({ path, filePath }: Record<string, unknown>) {
  const name = filePath ?? path;
  return { suffix: typeof name === "string" ? /\.\w{1,10}$/.exec(name)?.[0] : undefined };
}

/** What a shell tool's arguments say of its command. Both hosts have the same names for them. */
export function commandIn({ command, timeout, workdir }: Record<string, unknown>) {
  return {
    command: typeof command === "string" ? command : null,
    workdir: typeof workdir === "string" ? workdir.slice(0, 4096) : undefined,
    timeoutMs: typeof timeout === "number" && timeout >= 0 ? timeout : undefined,
  };
}

export class Command {
  readonly call: Work;
  readonly #project: Project;
  #second: Work | undefined;
  #withoutPools = false;

  constructor(project: Project, call: Work) {
    this.#project = project;
    this.call = call;
  }

  /** Whether it must not start before `retakePools` has resolved. */
  get withoutPools(): boolean {
    return this.#withoutPools;
  }

  /** The work that the process runs under. */
  get holder(): Work {
    return this.#second ?? this.call;
  }

  /** All that must end when the call does. */
  get works(): Work[] {
    return this.#second ? [this.call, this.#second] : [this.call];
  }

  get environment(): Record<string, string> {
    return this.#project.environment(...this.works);
  }

  /** Call only if the process is sure to wait for `retakePools`. */
  giveUpPools(): void {
    this.#withoutPools = true;
    // One command can raise two prompts, as when it also reaches outside the project.
    if (this.#second) this.#second.end();
    else this.call.update({ deferred: true });
  }

  /** Waits with the call's own ticket, and so ahead of whatever was asked for during the prompt. */
  async retakePools(): Promise<void> {
    const { fact, session = "", touchedAt, origin, ticket } = this.call;
    const { tool, command, timeoutMs, workdir, background } = fact as Call;
    const given = { tool, command, timeoutMs, workdir, background };
    const again = { kind: "call", ...given, inner: true } as const;
    const second = await this.#project.begin(session, touchedAt, again, origin, ticket);
    second.spawned = true; // Its process is known, so it must not be paired with another.
    this.#second = second;
    if (this.call.state === "ended") {
      second.end();
      throw failure("the call ended while the user was asked for permission");
    }
    await second.admitted;
    this.#withoutPools = false;
  }
}
