// The half of the plugin that runs in v2's TUI: shows what the server half passes on.
// The TUI provides solid-js and @opentui/solid to its plugins, so they are not dependencies.

import type { Plugin } from "@opencode/plugin/tui";
import type { Notice, Waiting } from "./sidecar/wire.ts";
import { channel } from "./v2/channel.ts";

// The TUI provides them by rewriting these imports, but misses a file with a colon in its path, and
// opencode unpacks a tarball in a folder named `file:`. There we ask for what it would have written.
const rewritten = (name: string) => import(`opentui:runtime-module:${encodeURIComponent(name)}`);
const { createElement, insert, setProp }: typeof import("@opentui/solid") = await import(
  "@opentui/solid"
).catch(() => rewritten("@opentui/solid"));
const { createSignal }: typeof import("solid-js") = await import("solid-js").catch(() =>
  rewritten("solid-js"),
);

function setup(ctx: Plugin.Context): () => void {
  const { events } = ctx.client.rpc(channel);
  // A TUI hears from every project, and each reports only its own sessions. The reports are kept
  // apart so that one project's does not erase another's.
  const [byProject, setByProject] = createSignal<Record<string, Waiting["lines"]>>({});
  const lineOf = (session: string) =>
    Object.values(byProject()).find((lines) => session in lines)?.[session];

  const stops = [
    events.on("notice", ({ data }) => {
      const { message, warning, session } = data as unknown as Notice;
      ctx.ui.toast.show({
        title: "opencode-permits",
        message,
        variant: warning ? "warning" : "info",
        sessionID: session ?? undefined,
        duration: 6000,
      });
    }),
    events.on("waiting", ({ data }) => {
      const { project, lines } = data as unknown as Waiting & { project: string };
      setByProject((before) => ({ ...before, [project]: lines }));
    }),
    ctx.ui.slot({
      append: "session.composer.top",
      render: (slot) => {
        const box = createElement("box");
        setProp(box, "flexShrink", 0);
        insert(box, () => {
          const line = lineOf(slot.sessionID);
          if (!line) return undefined;
          const text = createElement("text");
          setProp(text, "fg", ctx.theme.text.muted);
          insert(text, `permits: ${line}`);
          return text;
        });
        return box;
      },
    }),
  ];
  return () => {
    for (const stop of stops) stop();
  };
}

export default { id: "opencode-permits", setup };
