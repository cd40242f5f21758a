// Keeps our transform of v2's tools after all others, since it sees only what came before it.
//
// No event says that another has been registered: v2 publishes none when it reloads a plugin with
// new options. But v2 runs every transform again whenever any of them changes. So if ours has run
// more than once, it may have been overtaken.

import type { ToolEditor } from "@opencode/plugin/promise/tool";
import type { Context } from "./host.ts";

/**
 * Resolves to a function that makes `edit` the last again, and costs nothing if it still is.
 * The transform does not call it itself, because two plugins that did so would loop for ever.
 */
export async function transformLast(
  ctx: Context,
  edit: (editor: ToolEditor) => void,
): Promise<() => Promise<void>> {
  async function register() {
    const transform = { runs: 0, retired: false };
    await ctx.tool.transform((editor) => {
      transform.runs++;
      if (!transform.retired) edit(editor);
    });
    // While v2 is loading plugins, it runs no transform until those after ours have loaded too.
    // The first run may then be a sign of another transform, so it counts as a second.
    transform.runs ||= 1;
    return transform;
  }

  let newest = Promise.resolve(await register());
  return async () => {
    newest = newest.then(async (old) => {
      if (old.runs <= 1) return old;
      // v2 builds its tools during this call, and the old edit would make every call pay twice.
      // It stands aside only that long, so that no build can go without an edit.
      old.retired = true;
      const registering = register();
      old.retired = false;
      const fresh = await registering.catch(() => old); // fails once this plugin is unloaded
      // Disposing of the old one would have v2 build all its tools once more, which is slow.
      old.retired = fresh !== old;
      return fresh;
    });
    await newest;
  };
}
