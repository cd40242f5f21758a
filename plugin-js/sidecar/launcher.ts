// Finds the running sidecar, or starts one. The folder's rules match python/…/_home.py.

import { spawn } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const RETRY_AFTER_MS = 1000;

export function home(): string {
  const { OPENCODE_PERMITS_HOME, XDG_STATE_HOME } = process.env;
  const state = XDG_STATE_HOME || join(homedir(), ".local", "state");
  return resolve(OPENCODE_PERMITS_HOME || join(state, "opencode-permits"));
}

export function readEndpoint(): { url: string; token: string } {
  return JSON.parse(readFileSync(join(home(), "sidecar.json"), "utf8"));
}

export class Launcher {
  static readonly #byCommand = new Map<string, Launcher>();
  /** Why the last sidecar that was started here failed, if it did. */
  complaint: string | undefined;
  readonly #command: string[];
  #alive = false;
  #notBefore = 0;

  /** Projects share a launcher, so that a host with many does not start a process for each. */
  static of(configured: unknown): Launcher {
    const command = commandFrom(configured);
    const launcher = Launcher.#byCommand.get(String(command)) ?? new Launcher(command);
    Launcher.#byCommand.set(String(command), launcher);
    return launcher;
  }

  private constructor(command: string[]) {
    this.#command = command;
  }

  /** Any number of hosts may do this at once: sidecars take a lock, and the losers exit. */
  launch(): void {
    if (this.#alive || performance.now() < this.#notBefore) return;
    const [program = "", ...args] = this.#command;
    const began = performance.now();
    const ended = (complaint?: string) => {
      this.#alive = false;
      this.#notBefore = began + RETRY_AFTER_MS;
      this.complaint = complaint;
    };
    const cannotStart = (error: Error) =>
      ended(
        `cannot start ${program} (${error.message}). Install opencode-permits, or give its path ` +
          "in the option sidecar.command",
      );
    try {
      const child = spawn(program, [...args, "serve", "--background"], {
        detached: true,
        windowsHide: true,
        stdio: ["ignore", "ignore", "pipe"],
      });
      this.#alive = true;
      let said = "";
      child.stderr?.on("data", (chunk) => {
        said = (said + chunk).slice(-1000);
      });
      child.on("error", cannotStart);
      child.on("close", (status) => {
        if (child.pid === undefined) return;
        const last = said.trim().split("\n").at(-1);
        ended(status ? `${program} exited with status ${status}. ${last}` : undefined);
      });
      (child.stderr as { unref?(): void } | null)?.unref?.();
      child.unref();
    } catch (error) {
      cannotStart(error as Error);
    }
  }
}

function commandFrom(configured: unknown): string[] {
  // If the option is not valid, the default command is used. The sidecar that it starts checks
  // the options, and can tell the user what is wrong.
  const given = [configured].flat();
  if (given[0] && given.every((word) => typeof word === "string")) return given;
  // The wheel puts this file in PREFIX/share/opencode-permits/plugin/sidecar/.
  const prefix = fileURLToPath(new URL("../../../..", import.meta.url));
  const installed = ["bin/opencode-permits", "Scripts/opencode-permits.exe"]
    .map((path) => join(prefix, path))
    .find(existsSync);
  return [installed ?? "opencode-permits"];
}
