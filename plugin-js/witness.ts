// Tells `doctor` which copy of the plugin acts, and with what options.
//
// opencode says nothing when it drops a plugin. So `doctor` starts one with this variable set to a
// private file, and reads the file afterwards.

import { writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import manifest from "./package.json" with { type: "json" };

export function witness(options: unknown): void {
  const file = process.env._OPENCODE_PERMITS_WITNESS;
  if (!file) return;
  try {
    const folder = fileURLToPath(new URL(".", import.meta.url));
    writeFileSync(file, JSON.stringify({ version: manifest.version, folder, options }));
  } catch {
    // `doctor` then reports that it heard nothing. Throwing would have opencode drop the plugin.
  }
}
