// Stands in for the sidecar, as the global WebSocket. Each session may run one call at a time.
// Inner calls, background shells, subagents and model requests never wait.

import { writeFileSync } from "node:fs";

const PLAN = {
  accepted: true,
  ttlMs: 30_000,
  commands: true,
  subagents: true,
  models: ["fake"],
  longestCommand: 1000,
  verdictMs: { success: 1000, error: 1000 },
  queryMs: 1000,
};

/** Returns a function that names the unreleased work. */
export function standIn(note) {
  const works = new Map();
  const sessionOf = ({ fact }) => fact.lineage.at(-1);
  const nameOf = ({ fact }) => fact.command ?? fact.tool ?? fact.purpose ?? "slot";

  function dispatch() {
    const busy = new Set();
    for (const work of works.values()) {
      const { kind, inner, shell, purpose } = work.fact;
      const inStep = kind === "call" && !inner && !shell;
      if (inStep && busy.has(sessionOf(work))) continue;
      if (inStep) busy.add(sessionOf(work));
      work.answer.resolve(purpose === "title" ? { silenceMs: 5000 } : {});
    }
  }

  function release({ id }) {
    const work = works.get(id);
    if (work) note("release", nameOf(work), sessionOf(work));
    return { released: works.delete(id), retry: false };
  }

  const methods = {
    "_host.offer": () => ({}),
    "_host.hello": () => ({}),
    "_host.attach": () => PLAN,
    "_host.begin": ({ id, fact }) => {
      const work = { fact, answer: Promise.withResolvers() };
      works.set(id, work);
      note(fact.inner ? "ask inner" : "ask", nameOf(work), sessionOf(work));
      return work.answer.promise;
    },
    "_host.update": ({ id, fact }) => {
      const work = works.get(id);
      if (fact.prompting && !work.fact.prompting) note("prompt", nameOf(work), sessionOf(work));
      if (fact.deferred && !work.fact.deferred) note("defer", nameOf(work), sessionOf(work));
      work.fact = fact;
    },
    "_host.finish": release,
    "lease.release": release,
    "lease.renew": ({ ids }) => ({ lost: ids.filter((id) => !works.has(id)) }),
  };

  globalThis.WebSocket = class {
    static OPEN = 1;
    readyState = 1;

    constructor() {
      queueMicrotask(() => this.onopen());
    }

    async send(frame) {
      const { id, method, params } = JSON.parse(frame);
      const answer = methods[method](params);
      dispatch();
      const result = await answer;
      if (id) this.onmessage({ data: JSON.stringify({ id, result }) });
    }

    close() {}
  };
  const endpoint = JSON.stringify({ url: "ws://stand-in", token: "" });
  writeFileSync(`${process.env.OPENCODE_PERMITS_HOME}/sidecar.json`, endpoint);
  return () => [...works.values()].map(nameOf);
}
