// Sees v1's model responses, for which it has no hook.
//
// A `fetch` in a provider's options would replace the one that an auth plugin put there. Those
// end in the global `fetch`, so that is wrapped instead. It touches only requests with our header.

export const HEADER = "x-opencode-permits";

type Watcher = (send: () => Promise<Response>, body: unknown) => Promise<Response>;

const WATCHERS_KEPT = 200;
const WATCHERS = Symbol.for("opencode-permits fetch watchers");

/** Begins to intercept, if nothing in this process has yet. */
export function watchers(): Map<string, Watcher> {
  const shared = globalThis as { [WATCHERS]?: Map<string, Watcher> };
  shared[WATCHERS] ??= intercept();
  return shared[WATCHERS];
}

/** Kept after its first use, because the SDK sends its own retries with the same header. */
export function watch(id: string, watcher: Watcher): void {
  const all = watchers().set(id, watcher);
  const [oldest = id] = all.keys();
  if (all.size > WATCHERS_KEPT) all.delete(oldest);
}

function intercept(): Map<string, Watcher> {
  const byId = new Map<string, Watcher>();
  globalThis.fetch = new Proxy(globalThis.fetch, {
    apply(fetch, self, args: Parameters<typeof globalThis.fetch>) {
      const [input, init] = args;
      const given = init?.headers ?? (input instanceof Request ? input.headers : undefined);
      const headers = new Headers(given);
      const id = headers.get(HEADER);
      if (id === null) return Reflect.apply(fetch, self, args);
      headers.delete(HEADER);
      const send = () => fetch(input, { ...init, headers });
      const watcher = byId.get(id);
      return watcher ? watcher(send, init?.body) : send();
    },
  });
  return byId;
}
