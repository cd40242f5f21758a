// When opencode has installed the plugin as a package, finds a Python and has it build the sidecar.
// python/opencode_permits/_install/package/ decides the rest. This is JavaScript because bin.js
// needs it too, on a Node that may not read TypeScript.

import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

export const BUILDING = "preparing the sidecar, which downloads its libraries the first time";

const ROOT = resolve(fileURLToPath(new URL("../..", import.meta.url)));
const BUILDER = join(ROOT, "python", "build_sidecar.py");
/** The package's folder. Undefined in a wheel, which has installed the sidecar already. */
export const PACKAGE = existsSync(BUILDER) ? ROOT : undefined;

// The first name is often too old, as on macOS, with a newer Python beside it under its version.
const PYTHONS = ["python3", "python", "py", ...[11, 12, 13, 14, 15].map((n) => `python3.${n}`)];
const ASK_PATH =
  "import json, sys; assert sys.version_info >= (3, 11); print(json.dumps(sys.executable))";
const PROBE_MS = 30_000;
const DOWNLOAD_MS = 600_000;

/**
 * The words of the `opencode-permits` command, once it has been built.
 * @returns {Promise<string[]>}
 */
export async function build() {
  if (!existsSync(BUILDER)) throw new Error(`${ROOT} has been deleted. Restart opencode`);
  const { answer, said } = await ask(await findPython(), ["-E", "-B", BUILDER]);
  if (!answer?.python) throw new Error(answer?.fault ?? `cannot build the sidecar (${said})`);
  // Isolated, so that a project's PYTHONPATH cannot replace the locked libraries.
  return [answer.python, "-I", "-m", "opencode_permits"];
}

/** The environment in which to run that command. */
export function variables() {
  return { ...process.env, OPENCODE_PERMITS_PACKAGE: PACKAGE };
}

/** @returns {Promise<string>} */
async function findPython() {
  for (const name of PYTHONS) {
    const { answer } = await ask(name, ["-I", "-c", ASK_PATH], PROBE_MS);
    if (answer) return answer;
  }
  // uv knows of Pythons that are not on PATH, and downloads one if there is none.
  const words = ["run", "--no-project", "--python", ">=3.11", "python", "-I", "-c", ASK_PATH];
  const { answer, said, missing } = await ask("uv", words, DOWNLOAD_MS);
  if (answer) return answer;
  throw new Error(
    missing
      ? "the sidecar needs Python 3.11 or later, or uv, and neither is on PATH. Install one, and " +
          "restart opencode"
      : `the sidecar needs Python 3.11 or later, and uv could not get it (${said}). Connect to ` +
          "the network and run `uv python install`, or install Python",
  );
}

/**
 * Runs a program whose last line is JSON. `said` is the last line of its errors.
 * @param {string} program
 * @param {string[]} args
 * @param {number} [timeout]
 * @returns {Promise<{ answer?: any, said: string, missing?: boolean }>}
 */
function ask(program, args, timeout) {
  return new Promise((answered) => {
    const child = spawn(program, args, {
      // Not the project's folder, which can choose a Python or, on Windows, supply one.
      cwd: ROOT,
      // Others may be waiting for this build, so it goes on if we exit. On Windows that would
      // open a console window, and there the next in line does the build again.
      detached: process.platform !== "win32",
      windowsHide: true,
      stdio: ["ignore", "pipe", "pipe"],
    });
    // Node's own `timeout` option would keep the process alive if the program is not found.
    const timer = timeout && setTimeout(() => child.kill("SIGKILL"), timeout).unref();
    let [printed, errors] = ["", ""];
    child.stdout?.on("data", (chunk) => {
      printed += chunk;
    });
    child.stderr?.on("data", (chunk) => {
      errors += chunk;
    });
    child.on("error", ({ message }) => answered({ said: message, missing: true }));
    child.on("close", (status, signal) => {
      clearTimeout(timer);
      const said = lastLine(errors) || `it ended with ${signal ?? `status ${status}`}`;
      try {
        answered({ answer: JSON.parse(lastLine(printed)), said });
      } catch {
        answered({ said });
      }
    });
  });
}

/** @param {string} text */
function lastLine(text) {
  return text.trim().split("\n").at(-1)?.trim() ?? "";
}
