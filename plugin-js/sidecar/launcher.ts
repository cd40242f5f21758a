// Finds the running sidecar, or starts one. The folder's rules match python/…/_home.py.
//
// Hosts do not agree on who starts it: each runs `serve`, and the sidecar's lock picks one. A
// `serve` that loses waits for the winner, and fails with the cause if no sidecar comes of it. So
// the shim has only its own child to watch.

import { spawn } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { Build } from "./build.ts";
import { PACKAGE, variables } from "./package.js";

// The variable is for tests. python/opencode_permits/_timing.py reads it too.
export const PATIENCE_MS = Number(process.env._OPENCODE_PERMITS_PATIENCE_MS) || 10_000;
// Starts are this far apart, since one that followed a failure at once would fail the same way.
const RETRY_AFTER_MS = 2000;
const WINDOWS = process.platform === "win32";
// On Windows that path is on the current drive, and under Wine it leads to other processes.
const HAS_PROC = !WINDOWS && existsSync("/proc/self/stat");
// Without /proc a child's use of the CPU cannot be seen, so a silent one is trusted for longer.
const STUCK_AFTER_MS = HAS_PROC ? PATIENCE_MS : 120_000;

export function home(): string {
  const { OPENCODE_PERMITS_HOME, XDG_STATE_HOME = "" } = process.env;
  const state = isAbsolute(XDG_STATE_HOME) ? XDG_STATE_HOME : join(homedir(), ".local", "state");
  return resolve(OPENCODE_PERMITS_HOME || join(state, "opencode-permits"));
}

export function readEndpoint(): { url: string; token: string } {
  return JSON.parse(readFileSync(join(home(), "sidecar.json"), "utf8"));
}

/** A `serve` that was started here and still runs. */
interface Child {
  pid: number;
  /** The token of the last sidecar before it. */
  oldToken: string | undefined;
  succeeded: boolean;
  effort: number;
  movedAt: number;
}

export class Launcher {
  static readonly #byCommand = new Map<string, Launcher>();
  /** Why the last start failed, if it did. Empty if it left no new sidecar but named no fault. */
  complaint: string | undefined;
  /** Where the command comes from, if it must be built first. */
  readonly build: Build | undefined;
  readonly #command: string[] | undefined;
  #child: Child | undefined;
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

  get isStarter(): boolean {
    return this.#child !== undefined;
  }

  /** Call when a search for a sidecar begins, since what went wrong before may be mended. */
  forget(): void {
    this.complaint = undefined;
    this.#notBefore = 0;
    this.build?.forget();
  }

  /** Whether our child is making progress, and no new sidecar has given its address yet. */
  isStarting(): boolean {
    const child = this.#child;
    if (!child || hasSucceeded(child)) return false;
    const effort = HAS_PROC ? effortOf(child.pid) : 0;
    if (effort !== child.effort) Object.assign(child, { effort, movedAt: performance.now() });
    if (performance.now() - child.movedAt < STUCK_AFTER_MS) return true;
    this.complaint =
      `it did not start, and process ${child.pid} makes no progress. ` +
      "Run `opencode-permits stop`, or end that process";
    return false;
  }

  /** Starts a sidecar, unless our last one still runs or was started a moment ago. */
  launch(): void {
    if (this.#child || performance.now() < this.#notBefore) return;
    const [program, ...args] = this.#command ?? this.build?.command() ?? [];
    if (!program) return;
    this.#notBefore = performance.now() + RETRY_AFTER_MS;
    const cannotStart = (error: Error) => {
      this.complaint =
        `cannot start ${program} (${error.message}). Install opencode-permits, or give its path ` +
        "in the option sidecar.command";
    };
    try {
      const oldToken = currentToken();
      const spawned = spawn(program, [...args, "serve", "--background"], {
        env: { ...variables(), _OPENCODE_PERMITS_SHIM: "1" },
        // On Windows a detached process has no console, so Python would open one, with a window.
        // There `serve` detaches the sidecar itself.
        detached: !WINDOWS,
        windowsHide: true,
        stdio: ["ignore", "ignore", "pipe"],
      }).on("error", cannotStart);
      if (!spawned.pid) return;
      const child = {
        pid: spawned.pid,
        oldToken,
        succeeded: false,
        effort: 0,
        movedAt: performance.now(),
      };
      this.#child = child;
      let said = "";
      spawned.stderr?.on("data", (chunk) => {
        said = (said + chunk).slice(-1000);
        child.movedAt = performance.now();
      });
      spawned.on("close", (status, signal) => {
        this.#child = undefined;
        if (hasSucceeded(child)) return;
        const last = said.trim().split("\n").at(-1) ?? "";
        const how = signal ? `was ended by ${signal}` : `exited with status ${status}`;
        const why = last.match(/^Error: (.*)/)?.[1] ?? `${program} ${how}. ${last}`;
        this.complaint = status === 0 ? "" : why;
      });
      (spawned.stderr as { unref?(): void } | null)?.unref?.();
      spawned.unref();
    } catch (error) {
      cannotStart(error as Error);
    }
  }
}

/** Whether a new sidecar has given its address since this child began, be it the child or not. */
function hasSucceeded(child: Child): boolean {
  child.succeeded ||= ![undefined, child.oldToken].includes(currentToken());
  return child.succeeded;
}

function currentToken(): string | undefined {
  try {
    return String(readEndpoint().token);
  } catch {
    return undefined;
  }
}

/** A number that changes for as long as a process works, or a wrapper's children do. */
function effortOf(pid: number | string): number {
  let effort = 0;
  try {
    // These are the fields of proc_pid_stat(5), from the state on.
    const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1)?.split(" ") ?? [];
    // It may be waiting for a core, which is no fault of its own.
    if (fields[0] === "R") return performance.now();
    for (const ticks of fields.slice(11, 15)) effort += Number(ticks);
    const children = readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8");
    for (const child of children.match(/\d+/g) ?? []) effort += effortOf(child);
  } catch {
    // It has just ended, or this kernel does not list a process's children.
  }
  return effort;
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
