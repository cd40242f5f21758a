// Sees v1's model responses, for which it has no hook, and keeps our calls to it off any proxy.
//
// A `fetch` in a provider's options would replace the one that an auth plugin put there. Every
// such function ends up calling the global `fetch`, so that is wrapped instead. The wrapper touches
// only the requests that carry our header.

import { BoundedMap } from "../bounded.ts";

export const HEADER = "x-opencode-permits";

type Watcher = (send: () => Promise<Response>, init: RequestInit | undefined) => Promise<Response>;

const DIRECT = "direct";
const WATCHER_BOUND = 200;
const WATCHERS = Symbol.for("opencode-permits fetch watchers");

/** Begins to intercept, if nothing in this process has yet. */
export function watchers(): Map<string, Watcher> {
  const shared = globalThis as { [WATCHERS]?: Map<string, Watcher> };
  shared[WATCHERS] ??= intercept();
  return shared[WATCHERS];
}

/**
 * The headers for a call to the host's own API. Under `serve` its client goes through `fetch`,
 * and Bun sends even a loopback address to a proxy. Otherwise the client has a `fetch` of its own,
 * which must stay in place.
 */
export function direct(): Record<string, string> {
  if (!Object.keys(process.env).some((name) => /^(https?|all)_proxy$/i.test(name))) return {};
  watchers();
  return { [HEADER]: DIRECT };
}

function intercept(): Map<string, Watcher> {
  const byId = new BoundedMap<string, Watcher>(WATCHER_BOUND);
  globalThis.fetch = new Proxy(globalThis.fetch, {
    apply(fetch, self, args: Parameters<typeof globalThis.fetch>) {
      const [input, init] = args;
      const given = init?.headers ?? (input instanceof Request ? input.headers : undefined);
      const headers = new Headers(given);
      const id = headers.get(HEADER);
      if (id === null) return Reflect.apply(fetch, self, args);
      headers.delete(HEADER);
      if (id === DIRECT) {
        // The Bun of 1.17 and 1.18 ignores `proxy: false`, so the host is named as its own proxy.
        const proxy = new URL(input instanceof Request ? input.url : input).origin;
        return fetch(input, { ...init, headers, proxy } as RequestInit);
      }
      const send = () => fetch(input, { ...init, headers });
      const watcher = byId.get(id);
      return watcher ? watcher(send, init) : send();
    },
  });
  return byId;
}
