// Finds the running sidecar, or starts one. The folder's rules match python/…/_home.py.

import { spawn } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { Build } from "./build.ts";
import { PACKAGE, variables } from "./package.js";
import { type Start, Starts } from "./starts.ts";

// The variable is for tests. python/opencode_permits/_timing.py reads it too.
export const PATIENCE_MS = Number(process.env._OPENCODE_PERMITS_PATIENCE_MS) || 10_000;
// A start that followed a failed one at once would only fail in the same way.
const RETRY_AFTER_MS = 1000;
// On Windows a detached process has no console, so the Python that its launcher starts would open
// one, with a window. There the command is asked to detach itself, as _cli/sidecar.py explains.
const DETACHES_ITSELF = process.platform === "win32";

export function home(): string {
  const { OPENCODE_PERMITS_HOME, XDG_STATE_HOME = "" } = process.env;
  const state = isAbsolute(XDG_STATE_HOME) ? XDG_STATE_HOME : join(homedir(), ".local", "state");
  return resolve(OPENCODE_PERMITS_HOME || join(state, "opencode-permits"));
}

export function readEndpoint(): { url: string; token: string } {
  return JSON.parse(readFileSync(join(home(), "sidecar.json"), "utf8"));
}

export class Launcher {
  static readonly #byCommand = new Map<string, Launcher>();
  /** Whether a start was under way and making progress, at the last look. */
  starting = false;
  /** Why the last start failed, if it did. */
  complaint: string | undefined;
  /** Whether a sidecar that was started here still runs. */
  isStarter = false;
  /** Where the command comes from, if it must be built first. */
  readonly build: Build | undefined;
  readonly #command: string[] | undefined;
  #start: Start | undefined;
  #movedAt = 0;
  #mayLaunch = false;
  #notBefore = 0;

  /** Projects share a launcher, so that a host with many does not start a process for each. */
  static of(configured: unknown): Launcher {
    const command = commandFrom(configured);
    const launcher = Launcher.#byCommand.get(String(command)) ?? new Launcher(command);
    Launcher.#byCommand.set(String(command), launcher);
    return launcher;
  }

  private constructor(command: string[] | undefined) {
    this.#command = command;
    this.build = command ? undefined : new Build(PATIENCE_MS);
  }

  /** Call once a sidecar has answered, or none is needed any more. */
  forget(): void {
    this.starting = false;
    this.complaint = this.#start = undefined;
    this.build?.forget();
  }

  look(): void {
    const [before, start] = [this.#start, new Starts(home()).latest()];
    const moved = JSON.stringify(start) !== JSON.stringify(before);
    this.#start = start;
    if (moved) this.#movedAt = performance.now();
    if (start.effort === undefined) {
      // One that is over at the first look is from some earlier time, and says nothing of this one.
      if (!before) this.#movedAt = -Infinity;
      else if (moved) this.complaint = start.complaint ?? this.complaint;
      this.starting = false;
      this.#mayLaunch = !start.number || performance.now() - this.#movedAt >= RETRY_AFTER_MS;
      return;
    }
    const stillMs = performance.now() - this.#movedAt;
    // A second start can overtake one that is stuck, unless that one has the lock.
    this.#mayLaunch = !start.locked && stillMs > PATIENCE_MS / 2;
    // Starts that keep failing must not pass for one long start.
    const replaced = before && before.number > 0 && before.number < start.number;
    this.starting = stillMs < PATIENCE_MS && !replaced;
  }

  /** Starts a sidecar, if the last look found that one is due and nobody else is sooner. */
  launch(): void {
    if (!this.#start || !this.#mayLaunch || this.isStarter) return;
    const command = this.#command ?? this.build?.command();
    if (!command) return;
    const [starts, number] = [new Starts(home()), this.#start.number + 1];
    if (performance.now() < this.#notBefore || !starts.claim(number)) return;
    const [program = "", ...args] = command;
    const ended = (complaint?: string, pid = 0) => {
      this.isStarter = false;
      this.complaint = complaint;
      if (!complaint) return;
      starts.record(number, pid, complaint);
      // The others go first: the fault may lie in this command or its environment.
      this.#notBefore = performance.now() + 2 * RETRY_AFTER_MS;
    };
    const cannotStart = (error: Error) =>
      ended(
        `cannot start ${program} (${error.message}). Install opencode-permits, or give its path ` +
          "in the option sidecar.command",
      );
    try {
      const child = spawn(program, [...args, "serve", "--background"], {
        env: { ...variables(), _OPENCODE_PERMITS_DETACH: DETACHES_ITSELF ? "1" : undefined },
        detached: !DETACHES_ITSELF,
        windowsHide: true,
        stdio: ["ignore", "ignore", "pipe"],
      });
      this.isStarter = true;
      if (child.pid) starts.record(number, child.pid);
      let said = "";
      child.stderr?.on("data", (chunk) => {
        said = (said + chunk).slice(-1000);
      });
      child.on("error", cannotStart);
      child.on("close", (status) => {
        if (child.pid === undefined) return;
        const last = said.trim().split("\n").at(-1) ?? "";
        const why =
          last.match(/^Error: (.*)/)?.[1] ?? `${program} exited with status ${status}. ${last}`;
        ended(status ? why : undefined, child.pid);
      });
      (child.stderr as { unref?(): void } | null)?.unref?.();
      child.unref();
    } catch (error) {
      cannotStart(error as Error);
    }
  }
}

/** Undefined if the command is the one that a package builds. */
function commandFrom(configured: unknown): string[] | undefined {
  // If the option is not valid, the default command is used. The sidecar that it starts checks
  // the options, and can tell the user what is wrong.
  const given = [configured].flat();
  if (given[0] && given.every((word) => typeof word === "string")) return given;
  if (PACKAGE) return undefined;
  // The wheel puts this file in PREFIX/share/opencode-permits/plugin/sidecar/.
  const prefix = fileURLToPath(new URL("../../../..", import.meta.url));
  const installed = ["bin/opencode-permits", "Scripts/opencode-permits.exe"]
    .map((path) => join(prefix, path))
    .find(existsSync);
  return [installed ?? "opencode-permits"];
}
