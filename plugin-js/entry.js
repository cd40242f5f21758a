// Where the package is loaded. The command-line opencode runs on Bun, which reads TypeScript.
// v1's desktop app runs on Node, which refuses to under node_modules, where packages are. There we
// have Node's own stripper read our files, which spares the repository a compiled copy.

import { readFileSync } from "node:fs";
import module from "node:module";
import { mayGoWithout } from "./sidecar/outage.js";

const OURS = new URL(".", import.meta.url).href;

function stripOurTypes() {
  return module.registerHooks({
    load(url, context, next) {
      if (!url.startsWith(OURS) || !url.endsWith(".ts")) return next(url, context);
      const source = module.stripTypeScriptTypes(readFileSync(new URL(url), "utf8"));
      return { format: "module", source, shortCircuit: true };
    },
  });
}

async function load() {
  const hooks = process.versions.bun ? undefined : stripOurTypes();
  // The hooks see all that the host imports, so they stay no longer than they must.
  return (await import("./index.ts").finally(() => hooks?.deregister())).default;
}

/**
 * For a Node that is too old. Throwing while we load would have opencode drop us in silence.
 * @type {import("@opencode-ai/plugin").Plugin}
 */
async function complain({ client }, options) {
  const why = `opencode-permits needs Node 22.15 or later, and this is ${process.version}`;
  let warned = false;
  return {
    "chat.params": async () => {
      if (!mayGoWithout(options)) throw new Error(why);
      if (warned) return;
      warned = true;
      const message = `running without limits: ${why}`;
      client.tui.showToast({ body: { message, variant: "warning" } }).catch(() => {});
    },
  };
}

const canLoad = process.versions.bun || "registerHooks" in module;
export default canLoad ? await load() : { id: "opencode-permits", server: complain };
