// The adapter for opencode v1.

import type { Hooks, PluginInput, PluginOptions } from "@opencode-ai/plugin";
import { Project } from "../project.ts";
import { guessPlan } from "../sidecar/outage.js";
import { witness } from "../witness.ts";
import { Calls } from "./calls.ts";
import { asOnlyCopy } from "./copies.ts";
import { direct, watchers } from "./fetch.ts";
import type { HostEvent } from "./host.ts";
import { Requests } from "./requests.ts";
import { Screen } from "./screen.ts";

// v1 loads the plugin again when its config changes, and the last valid options must outlive that.
const projects = new Map<string, Project>();

export async function server(input: PluginInput, options?: PluginOptions): Promise<Hooks> {
  const { client, directory } = input;
  const project = projects.get(directory) ?? new Project(directory);
  projects.set(directory, project);
  project.parentOf = async (id) =>
    (await client.session.get({ path: { id }, headers: direct(), throwOnError: true })).data
      .parentID;
  const screen = new Screen(client, project);
  // Wrap `fetch` at once, so that a later plugin that saves a reference to it saves our wrapper.
  const { models, subagents } = guessPlan(options);
  if (models.length > 0 || subagents) watchers();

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
      requests.called(call.sessionID);
      return calls.before(call, args);
    },
    "tool.execute.after": async (call, result) => calls.after(call, result),
    "shell.env": async (call, { env }) => void Object.assign(env, await calls.launch(call)),
    event: async ({ event }) => {
      calls.hear(event as HostEvent);
      requests.hear(event as HostEvent);
      screen.hear(event).catch(() => {}); // The panel goes without its answer.
    },
    dispose: async () => project.abandon(),
  };
  return asOnlyCopy(client, hooks, () => {
    // A copy that does not act must not connect, or it could replace the other copy's sidecar.
    project.link.configure(options ?? {});
    witness(options ?? {});
  });
}
