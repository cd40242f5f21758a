// The parts of opencode v2's plugin API that the adapter names.

import type { Plugin } from "@opencode/plugin";

export type Context = Plugin.Context;
export type HostEvent =
  ReturnType<Context["event"]["subscribe"]> extends AsyncIterable<infer Event> ? Event : never;
export type EventOf<Type extends HostEvent["type"]> = Extract<HostEvent, { type: Type }>;
/** What to do on each type of event. The adapter subscribes to these types and to no others. */
export type Listener = { [Type in HostEvent["type"]]?: (event: EventOf<Type>) => void };
