// The adapter for opencode v1.

import type { Hooks, PluginInput, PluginOptions } from "@opencode-ai/plugin";
import { Project } from "../project.ts";
import { witness } from "../witness.ts";
import { Calls } from "./calls.ts";
import { asOnlyCopy } from "./copies.ts";
import { direct } from "./fetch.ts";
import type { HostEvent } from "./host.ts";
import { Requests } from "./requests.ts";

export async function server(input: PluginInput, options?: PluginOptions): Promise<Hooks> {
  const { client, directory } = input;
  const project = Project.at(directory);
  project.parentOf = async (id) =>
    (await client.session.get({ path: { id }, headers: direct(), throwOnError: true })).data
      .parentID;
  project.show = ({ message, warning }) => {
    // These calls are not awaited, because the host does not answer them while a plugin loads.
    const service = "opencode-permits";
    const headers = direct();
    const variant = warning ? "warning" : "info";
    client.tui.showToast({ headers, body: { title: service, message, variant } }).catch(() => {});
    if (warning)
      client.app.log({ headers, body: { service, level: "warn", message } }).catch(() => {});
  };
  project.link.configure(options ?? {});

  // A plugin's tool replaces a built-in one of the same name, and both are then listed.
  const bashIsBuiltIn = async () => {
    const { data } = await client.tool.ids({ headers: direct(), throwOnError: true });
    return data.filter((id) => id === "bash").length === 1;
  };
  const calls = new Calls(project, () => bashIsBuiltIn().catch(() => false));
  const requests = new Requests(project);
  const hooks: Hooks = {
    ...requests.hooks(),
    "tool.execute.before": (call, { args }) => {
      requests.answered(call.sessionID);
      return calls.before(call, args);
    },
    "tool.execute.after": async (call) => calls.after(call),
    "shell.env": async (call, { env }) => void Object.assign(env, await calls.launch(call)),
    event: async ({ event }) => {
      calls.hear(event as HostEvent);
      requests.hear(event as HostEvent);
    },
    dispose: async () => project.abandon(),
  };
  return asOnlyCopy(input, hooks, () => witness(options ?? {}));
}
