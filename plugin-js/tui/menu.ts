// `/permits`: shows the sidecar's entries, and sends back the one that is chosen.

import type { Host } from "./host.ts";

export const COMMAND = {
  id: "permits.open",
  slash: "permits",
  title: "Permits",
  description: "Start waiting work, pause, or raise a limit",
  group: "System",
};

export async function openMenu(host: Host): Promise<void> {
  try {
    const { entries } = await host.ask({ about: "menu", session: host.session() });
    const entry = await host.select(COMMAND.title, entries);
    if (!entry || (entry.question && !(await host.confirm(entry.title, entry.question)))) return;
    host.toast(await host.ask({ about: "choice", choice: entry.choice }));
  } catch (error) {
    const message = `${(error as Error).message}. Run \`opencode-permits doctor\``;
    host.toast({ message, warning: true });
  }
}
