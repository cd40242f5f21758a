// How the plugin's two halves reach each other on v1, which gives plugins no RPC.
//
// Either half can publish a TUI command, and both hear every one. The TUI ignores a command that it
// does not know, so the name of one can carry a message. A socket from the TUI to the sidecar would
// not do, since a TUI can be attached to a server on another machine.

import type { Question, Reply } from "../questions.ts";

const TYPE = "tui.command.execute";
const PREFIX = "opencode-permits ";

type Message = "changed" | { id: string; question: Question } | { id: string; reply: Reply };

export function toEvent(message: Message) {
  return { type: TYPE, properties: { command: PREFIX + JSON.stringify(message) } } as const;
}

export function messageIn(event: { type: string; properties: unknown }): Message | undefined {
  if (event.type !== TYPE) return undefined;
  const { command } = event.properties as { command?: string };
  if (!command?.startsWith(PREFIX)) return undefined;
  try {
    return JSON.parse(command.slice(PREFIX.length));
  } catch {
    return undefined; // Any client of the host can publish any text.
  }
}
