// A plugin that stands between a real host and the shim, and writes what the host does to
// tape.jsonl in the project. Its options are the shim's, with the shim's folder as `shim`.

import { appendFileSync } from "node:fs";

const CALL = Symbol("the number of a call on the tape");
// Every other field is left out, and with it all prompt text, output and paths.
const FIELDS = `at load unload hook event call abort returned threw fetch response failed body
  parent of input args ref type created data properties info part state status
  id sessionID messageID assistantMessageID callID requestID shellID source tool toolCalls metadata
  command background kind agent model providerID provider error _tag`.split(/\s+/);

const refs = new Map();

/** A number by which later entries refer to `object`. */
function refOf(object) {
  if (!refs.has(object)) refs.set(object, refs.size + 1);
  return refs.get(object);
}

class Tape {
  constructor(directory) {
    this.file = `${directory}/tape.jsonl`;
  }

  write(entry) {
    appendFileSync(this.file, `${JSON.stringify({ at: Date.now(), ...entry }, FIELDS)}\n`);
  }

  /** The same response, which writes how its body ends. */
  follow(ref, response) {
    const reader = response.body.getReader();
    const pull = async (stream) => {
      const { done, value } = await reader.read().catch((error) => {
        this.write({ body: "broken", ref });
        throw error;
      });
      if (!done) return stream.enqueue(value);
      this.write({ body: "read", ref });
      stream.close();
    };
    const cancel = (reason) => {
      this.write({ body: "cancelled", ref });
      return reader.cancel(reason);
    };
    return new Response(new ReadableStream({ pull, cancel }, { highWaterMark: 0 }), response);
  }
}

async function setup(ctx) {
  if (!ctx.tool) return; // v1 calls this too
  const { shim, ...options } = ctx.options;
  const tape = new Tape(ctx.location.directory);

  const hooked = new Set();
  const hooksOf = (domain) => (name, hook) => {
    // The shim has two hooks on some names, and the tape needs each occasion only once.
    if (hooked.has(name)) return ctx[domain].hook(name, hook);
    hooked.add(name);
    return ctx[domain].hook(name, async (input) => {
      const ref = input.response && refOf(input);
      tape.write({ hook: `${domain}.${name}`, ref, input: { ...input, input: undefined } });
      await hook(input);
      if (ref) input.response = tape.follow(ref, input.response);
    });
  };

  /** Notes the host's call on the outside of the shim's wrapper, and its result on the inside. */
  const around = (id, wrap) => (tool) => {
    const { execute } = tool;
    tool.execute = async (input, context) => {
      try {
        const result = await execute(input, context);
        tape.write({ returned: { metadata: result.metadata }, ref: context[CALL] });
        return result;
      } catch (error) {
        tape.write({ threw: error, ref: context[CALL] });
        throw error;
      }
    };
    wrap(tool);
    const wrapped = tool.execute;
    tool.execute = (input, context) => {
      if (CALL in context) return wrapped(input, context); // wrapped twice, for a moment
      const ref = refOf(context);
      tape.write({ call: id, ref, args: input, input: context });
      context.signal.addEventListener("abort", () => tape.write({ abort: true, ref }));
      return wrapped(input, { ...context, [CALL]: ref });
    };
  };

  const transform = (edit) =>
    ctx.tool.transform((editor) =>
      edit({ list: editor.list, update: (id, wrap) => editor.update(id, around(id, wrap)) }),
    );
  const get = async (query) => {
    const session = await ctx.session.get(query);
    if (session.parentID) tape.write({ parent: session.parentID, of: query.sessionID });
    return session;
  };
  async function* subscribe(query) {
    for await (const event of ctx.event.subscribe(query)) {
      tape.write({ event: { ...event, id: undefined } });
      yield event;
    }
  }

  tape.write({ load: true });
  const unload = await (await import(`${shim}/index.ts`)).default.setup({
    ...ctx,
    options,
    tool: { hook: hooksOf("tool"), transform },
    session: { hook: hooksOf("session"), get },
    shell: { hook: hooksOf("shell") },
    event: { subscribe },
  });
  return () => {
    tape.write({ unload: true });
    unload();
  };
}

async function server(input, { shim, ...options }) {
  const tape = new Tape(input.directory);
  const get = async (query) => {
    const session = await input.client.session.get(query);
    if (session.data.parentID) tape.write({ parent: session.data.parentID, of: query.path.id });
    return session;
  };
  const { tui, app, tool } = input.client;
  const client = { tui, app, tool, session: { get } };
  tape.write({ load: true });
  const plugin = (await import(`${shim}/index.ts`)).default;
  const hooks = await plugin.server({ ...input, client }, options);

  // The shim marks each request with a header, which ties a fetch to its `chat.headers` hook.
  const refOfMark = new Map();
  const { fetch } = globalThis;
  globalThis.fetch = async (url, init) => {
    const ref = refOfMark.get(new Headers(init?.headers).get("x-opencode-permits"));
    if (!ref) return fetch(url, init);
    tape.write({ fetch: true, ref });
    const response = await fetch(url, init).catch((error) => {
      tape.write({ failed: true, ref });
      throw error;
    });
    tape.write({ response: response.status, ref });
    return tape.follow(ref, response);
  };

  const noted = (name, hook) => async (input, output) => {
    const args = output?.args ?? input?.args;
    const shared = args ?? output?.headers;
    const ref = shared && refOf(shared);
    if (name === "event") tape.write({ event: { ...input.event, id: undefined } });
    else if (name === "dispose") tape.write({ unload: true });
    else tape.write({ hook: name, ref, args, input: { ...input, args: undefined } });
    await hook(input, output);
    if (name === "chat.headers") refOfMark.set(output.headers["x-opencode-permits"], ref);
  };
  return Object.fromEntries(Object.entries(hooks).map(([name, hook]) => [name, noted(name, hook)]));
}

export default { id: "recorder", setup, server };
