// The parts of opencode v2's plugin API that the adapter names.

import type { Plugin } from "@opencode/plugin";

export type Context = Plugin.Context;
export type HostEvent =
  ReturnType<Context["event"]["subscribe"]> extends AsyncIterable<infer Event> ? Event : never;
export type Listener = (event: HostEvent) => void;
