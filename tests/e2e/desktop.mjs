// desktop.mjs ENTRY COMMAND…: loads the plugin as v1's desktop app does, with a plain `import` on
// Node, and runs each command as a call of one step, under a limit of 2.

import { exec } from "node:child_process";
import { promisify } from "node:util";

const [entry, ...commands] = process.argv.slice(2);
const { server } = (await import(entry)).default;

const client = {
  session: { get: async () => ({ data: {} }) },
  tool: { ids: async () => ({ data: ["bash"] }) },
  tui: { showToast: async () => {}, publish: async () => {} },
  app: { log: async () => {} },
};
const options = { auto: false, tool: { concurrency: 2 } };
const hooks = await server({ client, directory: process.cwd() }, options);

await Promise.all(
  commands.map(async (command, n) => {
    const call = { tool: "bash", sessionID: "session", callID: `call-${n}` };
    await hooks["tool.execute.before"](call, { args: { command } });
    await promisify(exec)(command);
    await hooks["tool.execute.after"](call);
  }),
);
await hooks.dispose();
