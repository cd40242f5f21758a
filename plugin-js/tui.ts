// The half of the plugin that runs in v2's TUI: shows what the server half passes on.

import type { Plugin } from "@opencode/plugin/tui";
import type { Notice } from "./sidecar/wire.ts";
import { channel } from "./v2/channel.ts";

function setup(ctx: Plugin.Context): () => void {
  const { events } = ctx.client.rpc(channel);
  const stops = [
    events.on("notice", ({ data }) => {
      const { message, warning } = data as unknown as Notice;
      const variant = warning ? "warning" : "info";
      ctx.ui.toast.show({ title: "opencode-permits", message, variant, duration: 6000 });
    }),
  ];
  return () => {
    for (const stop of stops) stop();
  };
}

export default { id: "opencode-permits", setup };
