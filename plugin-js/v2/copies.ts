// Tells the user which options hold when two installs of the plugin are listed.
//
// v2 sets up only the first plugin of an id, which is the one in the lowest config, and marks the
// other as failed. It never shows us the other's options, so we cannot let them win.

import type { Project } from "../project.ts";
import type { Context, Listener } from "./host.ts";

export async function warnOfCopies(ctx: Context, project: Project): Promise<Listener> {
  let told = "";
  let isDue = true;

  async function look(): Promise<void> {
    const copies = (await ctx.plugin.list()).data.filter(({ id }) => id === "opencode-permits");
    const [acting, ...ignored] = copies.map(({ source }) =>
      source.type === "local" ? source.path : source.type === "package" ? source.target : "",
    );
    const message =
      `two installs are listed, and opencode loads only the first. The options given with ` +
      `${acting} hold, and those with ${ignored.join(" and ")} do not. List the same package in ` +
      "both configs, or remove one entry";
    if (ignored.length > 0 && message !== told) project.tell({ message, warning: true });
    told = message;
  }

  // While we are being set up, the list is not complete and no TUI listens. So this waits for a turn.
  await ctx.session.hook("model.request", () => {
    if (isDue) look().catch(() => {}); // If the host cannot say, `check` and `doctor` still do.
    isDue = false;
  });
  return {
    "plugin.updated": () => {
      isDue = true;
    },
  };
}
