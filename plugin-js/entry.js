// Where the package is loaded. The command-line opencode runs on Bun, which reads TypeScript.
// v1's desktop app runs on Node, which refuses to under node_modules, where packages are. There we
// have Node's own stripper read our files, which spares the repository a compiled copy.

import { readFileSync } from "node:fs";
import module from "node:module";

const OURS = new URL(".", import.meta.url).href;

function stripOurTypes() {
  if (!module.registerHooks) {
    throw new Error(`opencode-permits needs Node 22.15 or later, and this is ${process.version}`);
  }
  return module.registerHooks({
    load(url, context, next) {
      if (!url.startsWith(OURS) || !url.endsWith(".ts")) return next(url, context);
      const source = module.stripTypeScriptTypes(readFileSync(new URL(url), "utf8"));
      return { format: "module", source, shortCircuit: true };
    },
  });
}

const hooks = process.versions.bun ? undefined : stripOurTypes();
// The hooks see all that the host imports, so they stay no longer than they must.
const plugin = await import("./index.ts").finally(() => hooks?.deregister());

export default plugin.default;
