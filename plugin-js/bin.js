#!/usr/bin/env node
// The package's `opencode-permits` command: the Python one, from the build that the plugin uses.

import { spawn } from "node:child_process";
import { constants } from "node:os";
import { isatty } from "node:tty";
import { BUILDING, build, variables } from "./sidecar/package.js";

// What `run` exits with when the fault is ours and not its command's.
const FAILED = 125;
const NOTICE_AFTER_MS = 2000;

/** @param {Error} error @returns {never} */
function fail({ message }) {
  console.error(`opencode-permits: ${message}`);
  process.exit(FAILED);
}

/** For a Node that cannot become the command. @param {string} program @param {string[]} args */
function standInFor(program, args) {
  const child = spawn(program, args, { stdio: "inherit", env: variables() }).on("error", fail);
  // A terminal sends these to the command as well, and a second Ctrl-C often means "force".
  const typed = process.platform === "win32" || [0, 1, 2].some(isatty) ? ["SIGINT", "SIGQUIT"] : [];
  for (const name of /** @type {const} */ (["SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP"])) {
    process.on(name, () => typed.includes(name) || child.kill(name));
  }
  child.on("exit", (status, signal) =>
    process.exit(signal ? 128 + constants.signals[signal] : status),
  );
}

const notice = setTimeout(console.error, NOTICE_AFTER_MS, `opencode-permits: ${BUILDING}`);
const [program = "", ...first] = await build().catch(fail);
clearTimeout(notice);

const args = [...first, ...process.argv.slice(2)];
// Then no Node stays in memory for each waiting `run`, and every signal reaches the command.
if (process.platform !== "win32") process.execve?.(program, [program, ...args], variables());
standInFor(program, args);
