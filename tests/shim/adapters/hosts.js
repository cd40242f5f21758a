// Each function here returns a player, which does to the shim what one entry of a recording says
// that the host did. recorder/index.js writes the entries.

import { EventEmitter, on } from "node:events";

/** Notes whether the shim let the work start. */
function judge(note, admission, ...work) {
  return admission.then(
    () => note("start", ...work),
    () => note("refuse", ...work),
  );
}

/** Model responses, whose bodies stay open until the recording ends them. */
class Bodies {
  #sources = new Map();
  #readers = new Map();

  open(ref, status) {
    const start = (source) => this.#sources.set(ref, source);
    return new Response(new ReadableStream({ start }), { status });
  }

  receive(ref, response) {
    this.#readers.set(ref, response.body.getReader());
  }

  async end({ ref, body }) {
    const reader = this.#readers.get(ref);
    if (body === "cancelled") return reader.cancel();
    if (body === "read") this.#sources.get(ref).close();
    else this.#sources.get(ref).error(new Error("broken"));
    await reader.read().catch(() => {});
  }
}

export function playV1(plugin, parents, note) {
  const bodies = new Bodies();
  const shared = new Map(); // the objects that the host passes to more than one hook
  const fetches = new Map();
  const client = {
    session: { get: async ({ path }) => ({ data: { parentID: parents[path.id] } }) },
    tui: { showToast: async ({ body }) => note("tell", body.message), publish: async () => {} },
    app: { log: async () => {} },
    tool: { ids: async () => ({ data: ["bash"] }) },
  };
  let hooks;
  globalThis.fetch = (ref) => fetches.get(ref).promise;

  function callHook({ hook, ref, args = {}, input }) {
    if (ref && !shared.has(ref)) shared.set(ref, args);
    const object = shared.get(ref);
    const output = { args: object, headers: object, env: {}, system: [], messages: [] };
    const done = hooks[hook]({ ...input, args: object }, output);
    const { tool, agent, sessionID } = input;
    if (hook === "tool.execute.before") return judge(note, done, args.command ?? tool, sessionID);
    const purpose = agent === "title" ? agent : "primary";
    return hook === "chat.headers" ? judge(note, done, purpose, sessionID) : done;
  }

  function send(ref) {
    fetches.set(ref, Promise.withResolvers());
    return fetch(ref, { headers: shared.get(ref) }).then(
      (response) => bodies.receive(ref, response),
      () => {},
    );
  }

  return async (entry) => {
    const { ref } = entry;
    if (entry.load) hooks = await plugin.server({ client, directory: "project" }, { subagent: {} });
    if (entry.unload) await hooks.dispose();
    if (entry.event) await hooks.event(entry);
    if (entry.hook) await callHook(entry);
    if (entry.fetch) await send(ref);
    if (entry.response) fetches.get(ref).resolve(bodies.open(ref, entry.response));
    if (entry.failed) fetches.get(ref).reject(new Error("refused"));
    if (entry.body) await bodies.end(entry);
  };
}

export function playV2(plugin, parents, note) {
  const bodies = new Bodies();
  const hooks = [];
  const transforms = new Set();
  const calls = new Map();
  const bus = new EventEmitter();
  const hooksOf = (domain) => async (name, run) => hooks.push({ name: `${domain}.${name}`, run });
  const ctx = {
    location: { directory: "project" },
    tool: {
      hook: hooksOf("tool"),
      transform: async (transform) => transforms.add(transform),
    },
    session: {
      hook: hooksOf("session"),
      get: async ({ sessionID }) => ({ parentID: parents[sessionID] }),
    },
    shell: { hook: hooksOf("shell") },
    event: {
      async *subscribe({ types, signal }) {
        for await (const [event] of on(bus, "event", { signal })) {
          if (types.includes(event.type)) yield event;
        }
      },
    },
    rpc: {
      register: async ({ id }) => ({
        events: {
          async emit(name, data) {
            if (name === "notice") note("tell", data.message);
            publish({ type: `rpc.${id}.${name}`, data });
          },
        },
      }),
    },
  };
  let unload;
  let backlog; // the events that are held back while an edited recording has them lag

  function publish(event) {
    if (backlog) backlog.push(event);
    else bus.emit("event", event);
  }

  function lag(lagging) {
    const late = backlog ?? [];
    backlog = lagging ? [] : undefined;
    late.forEach(publish);
  }

  async function runHooks({ hook, ref, input }) {
    const given = { system: [], messages: [], tools: {}, options: {}, env: {}, ...input };
    if (ref) given.response = bodies.open(ref, input.response.status);
    for (const { name, run } of hooks) if (name === hook) await run(given);
    if (ref) bodies.receive(ref, given.response);
  }

  function callHook(entry) {
    const { tool, kind, sessionID } = entry.input;
    const done = runHooks(entry);
    const codeMode = entry.hook === "tool.execute.before" && tool === "execute";
    const waits = codeMode || entry.hook === "session.model.request";
    return waits ? judge(note, done, tool ?? kind, sessionID) : done;
  }

  async function callTool({ call: id, ref, args = {}, input }) {
    const call = { outcome: Promise.withResolvers(), controller: new AbortController() };
    calls.set(ref, call);
    const work = [args.command ?? id, input.sessionID];
    let started = false;
    const tool = {
      execute() {
        started = true;
        note("start", ...work);
        return call.outcome.promise;
      },
    };
    const editor = { list: () => [{ id }], update: (_, edit) => edit(tool) };
    for (const transform of transforms) transform(editor);
    await tool
      .execute(args, { ...input, signal: call.controller.signal })
      .catch(() => started || note("refuse", ...work));
  }

  return async (entry) => {
    const call = calls.get(entry.ref);
    if (entry.load) unload = await plugin.setup(ctx);
    if (entry.unload) unload();
    if (entry.event) publish(entry.event);
    if ("lag" in entry) lag(entry.lag);
    if (entry.hook) await callHook(entry);
    if (entry.call) await callTool(entry);
    if (entry.abort) call.controller.abort();
    if (entry.returned) call.outcome.resolve(entry.returned);
    if (entry.threw) call.outcome.reject(entry.threw);
    if (entry.body) await bodies.end(entry);
  };
}
