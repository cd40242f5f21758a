// Lets only one copy of the plugin act for a project.
//
// Given two installs, v1 loads both, and calls the hooks of each in turn. A call would then wait in
// the second copy for the permit that it holds through the first. v1 loads plugins in the order of
// their configs, so the last copy has the nearest options, and it is the one that acts.

import type { Hooks } from "@opencode-ai/plugin";

// A map from the host's client, which all the plugins of one loading of a project share, to the
// hooks of the last copy. Every release must keep this key and its meaning.
const LAST = Symbol.for("opencode-permits last copy");

type Hook = (...args: unknown[]) => Promise<void>;

/**
 * Returns the hooks, made to do nothing once a later copy has loaded. If none has, `start` is called
 * before the first of them. That is `config`, which the host calls once every plugin has loaded.
 */
export function asOnlyCopy(client: object, hooks: Hooks, start: () => void): Hooks {
  const shared = globalThis as { [LAST]?: WeakMap<object, Hooks> };
  shared[LAST] ??= new WeakMap();
  const last = shared[LAST].set(client, hooks);
  let started = false;
  const guarded = Object.entries({ config: async () => {}, ...hooks }).map(
    ([name, hook]): [string, Hook] => [
      name,
      (...args) => {
        if (last.get(client) !== hooks) return Promise.resolve();
        if (!started) start();
        started = true;
        return (hook as Hook)(...args);
      },
    ],
  );
  return Object.fromEntries(guarded);
}
