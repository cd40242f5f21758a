// Puts the panel and the menu into v2's TUI.

import type { Plugin } from "@opencode/plugin/tui";
import { unwrap } from "../questions.ts";
import type { Notice } from "../sidecar/wire.ts";
import { channel } from "../v2/channel.ts";
import type { Host } from "./host.ts";
import { COMMAND, openMenu } from "./menu.ts";
import { createPanel } from "./panel.ts";

export function setup(ctx: Plugin.Context): () => void {
  const server = ctx.client.rpc(channel);
  const location = () => ctx.data.session.get(host.session() ?? "")?.location ?? ctx.location;
  const host: Host = {
    session() {
      const route = ctx.ui.router.current();
      return route.type === "session" ? route.sessionID : undefined;
    },
    folder: () => location()?.directory,
    colours: () => ctx.theme.text,
    ask: async (question) => unwrap(await server.ask(question, { location: location() })),
    select: (title, entries) =>
      ctx.ui.dialog.select({
        title,
        options: entries.map((value) => ({
          value,
          title: value.title,
          footer: value.figure,
          category: value.group,
        })),
      }),
    confirm: (title, message) => ctx.ui.dialog.confirm({ title, message }),
    toast: ({ message, warning, session }) =>
      ctx.ui.toast.show({
        title: "opencode-permits",
        message,
        variant: warning ? "warning" : "info",
        sessionID: session ?? undefined,
        duration: 6000,
      }),
  };
  const panel = createPanel(host);
  const { slash, ...command } = COMMAND;
  ctx.keymap.layer(() => ({
    mode: "global",
    commands: [{ ...command, palette: true, slash: { name: slash }, run: () => openMenu(host) }],
  }));

  const stops = [
    panel.dispose,
    server.events.on("changed", panel.refresh),
    ctx.data.on("server.connected", panel.refresh),
    server.events.on("notice", ({ data }) => {
      const notice = data as unknown as Notice;
      // A toast would only cover the panel, which says the same of the session on screen.
      if (notice.session !== ctx.data.session.root(host.session() ?? "")) host.toast(notice);
    }),
    ctx.ui.slot({ append: "prompt.footer.status", render: panel.status }),
    ctx.ui.slot({ prepend: "sidebar.content", render: panel.sidebar }),
    ctx.ui.slot({ append: "session.composer.top", render: () => panel.line({ paddingLeft: 3 }) }),
  ];
  return () => {
    for (const stop of stops) stop();
  };
}
