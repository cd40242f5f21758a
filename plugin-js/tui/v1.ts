// Puts the panel and the menu into v1's TUI.

import { randomUUID } from "node:crypto";
import type { TuiPluginApi } from "@opencode-ai/plugin/tui";
import { unwrap } from "../questions.ts";
import { messageIn, toEvent } from "../v1/channel.ts";
import type { Host } from "./host.ts";
import { COMMAND, openMenu } from "./menu.ts";
import { createPanel } from "./panel.ts";

// Longer than the server half waits for the sidecar.
const PATIENCE_MS = 15_000;

export async function tui(api: TuiPluginApi): Promise<void> {
  const { dialog, DialogConfirm, DialogSelect } = api.ui;
  const unanswered = new Map<string, (reply: unknown) => void>();
  const host: Host = {
    session() {
      const route = api.route.current;
      return route.name === "session" ? (route.params?.sessionID as string) : undefined;
    },
    folder: () => api.state.session.get(host.session() ?? "")?.directory,
    colours: () => ({ base: api.theme.current.text, muted: api.theme.current.textMuted }),
    async ask(question) {
      const id = randomUUID();
      const { promise, resolve, reject } = Promise.withResolvers();
      const timer = setTimeout(reject, PATIENCE_MS, new Error("the plugin does not answer"));
      timer.unref();
      unanswered.set(id, resolve);
      const body = toEvent({ id, question });
      api.client.tui.publish({ directory: host.folder(), body }).catch(reject);
      try {
        return unwrap(await promise);
      } finally {
        clearTimeout(timer);
        unanswered.delete(id);
      }
    },
    select: (title, entries) =>
      new Promise((resolve) => {
        const options = entries.map((entry, value) => ({
          value,
          title: entry.title,
          footer: entry.figure,
          category: entry.group,
        }));
        const onSelect = ({ value }: { value: number }) => {
          resolve(entries[value]);
          dialog.clear();
        };
        dialog.replace(
          () => DialogSelect({ title, options, onSelect }),
          () => resolve(undefined),
        );
      }),
    confirm: (title, message) =>
      new Promise((resolve) =>
        dialog.replace(
          () => DialogConfirm({ title, message, onConfirm: () => resolve(true) }),
          () => resolve(false),
        ),
      ),
    toast: ({ message, warning }) =>
      api.ui.toast({ title: "opencode-permits", message, variant: warning ? "warning" : "info" }),
  };

  api.event.on("tui.command.execute", (event) => {
    const message = messageIn(event);
    if (message === "changed") panel.refresh();
    else if (message && "reply" in message) unanswered.get(message.id)?.(message.reply);
  });
  const panel = createPanel(host);
  api.event.on("server.connected", panel.refresh);
  api.lifecycle.onDispose(panel.dispose);
  api.slots.register({
    order: 0,
    slots: {
      home_prompt_right: panel.status,
      session_prompt_right: panel.status,
      sidebar_content: panel.sidebar,
      app_bottom: () => panel.line({ paddingLeft: 2, paddingRight: 2 }),
    },
  });
  const { id: name, slash: slashName, title, description: desc, group: category } = COMMAND;
  const run = () => void openMenu(host);
  api.keymap.registerLayer({
    commands: [{ namespace: "palette", name, slashName, title, desc, category, run }],
  });
}
