// Lets only one copy of the plugin act for a project.
//
// Given two installs, v1 loads both, and calls the hooks of each in turn. A call would then wait in
// the second copy for the permit that it holds through the first. v1 loads plugins in the order of
// their configs, so the last copy has the nearest options, and it is the one that acts.

import type { Hooks, PluginInput } from "@opencode-ai/plugin";
import { Project } from "../project.ts";
import { type Fact, Work } from "../sidecar/work.ts";

// By the host's client, which is one object for all the plugins of one loading of a project.
// Every later release must keep this key and its meaning.
const LAST = Symbol.for("opencode-permits last copy");

type Hook = (...args: unknown[]) => Promise<void>;

/** The hooks, which do nothing once a later copy has loaded. `chosen` is called if none has. */
export function asOnlyCopy(input: PluginInput, hooks: Hooks, chosen: () => void): Hooks {
  const { client, directory } = input;
  const shared = globalThis as { [LAST]?: WeakMap<object, Hooks> };
  shared[LAST] ??= new WeakMap();
  const last = shared[LAST].set(client, hooks);
  const earlier = Project.takeOtherVersion(directory);
  if (earlier) disarm(earlier as Project);

  // The host calls this once every plugin has loaded. Release 0.1.0 leaves no mark in LAST, so a
  // later copy of it shows only by the project that it has made.
  const config = async () => {
    if (!Project.takeOtherVersion(directory)) return chosen();
    last.delete(client);
    letGo(Project.at(directory));
  };
  const guarded = Object.entries({ ...hooks, config }).map(([name, hook]): [string, Hook] => [
    name,
    (...args) => (last.get(client) === hooks ? (hook as Hook)(...args) : Promise.resolve()),
  ]);
  return Object.fromEntries(guarded);
}

/** Release 0.1.0 goes on running its hooks, so they are left with nothing to wait for. */
function disarm(project: Project): void {
  letGo(project);
  project.link.planned = project.link.ready = async () => {};
  project.begin = async (session, _, fact) => {
    const work = new Work({ ...fact, lineage: [session] } as Fact, { changed() {}, ended() {} });
    work.admit({});
    return work;
  };
}

/** The link is already connecting. It is given no limits to state, and closes once it is there. */
function letGo(project: Project): void {
  project.link.configure({});
  void project.link.planned().then(() => project.abandon());
}
