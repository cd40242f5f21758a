// Model requests on v1. They wait in `chat.headers`, the last hook outside the host's timeouts.

import type { Hooks } from "@opencode-ai/plugin";
import { accountOf } from "../account.ts";
import { admitRequest } from "../admission.ts";
import { baseOf, prefixHash } from "../base.ts";
import { measure } from "../measure.ts";
import type { Project } from "../project.ts";
import type { ModelRequest } from "../request.ts";
import type { TextSize } from "../sidecar/wire.ts";
import { ATTEMPTS, Attempts } from "./errors.ts";
import { HEADER, watchers } from "./fetch.ts";
import type { HostEvent } from "./host.ts";
import { sendForVerdict } from "./resend.ts";

type Hook<Name extends keyof Hooks> = Parameters<Extract<Hooks[Name], (...args: never) => unknown>>;
type Messages = Hook<"experimental.chat.messages.transform">[1]["messages"];

/** What the hooks have shown of a session's next request. */
interface Draft {
  messages?: Messages;
  system?: string[];
  titleSystem?: string[];
  maxOutput?: number;
  attempts?: Attempts;
}

// The system hook does not name the agent, so a title request is recognised by its prompt.
const TITLE_PROMPT = /^You are a title generator/;
// No hook shows the tools. Until an agent's first request has shown them, assume that they are
// the size of those of the build agent in 1.19.5.
const BUILT_IN_TOOLS: TextSize = { words: 3600, letters: 16000, symbols: 2600 };
// A title is retried only by the AI SDK.
const TITLE_ATTEMPTS = 3;

export class Requests {
  readonly #project: Project;
  readonly #drafts = new Map<string, Draft>();
  readonly #toolsOfAgent = new Map<string, TextSize>();
  readonly #unwatchable = new Set<string>();

  constructor(project: Project) {
    this.#project = project;
  }

  hooks(): Hooks {
    return {
      "experimental.chat.messages.transform": (_, { messages }) => this.#sawMessages(messages),
      "experimental.chat.system.transform": async ({ sessionID }, { system }) => {
        if (sessionID) await this.#sawSystem(sessionID, system);
      },
      "chat.params": async ({ sessionID, agent }, { maxOutputTokens }) => {
        if (agent !== "title") this.#draft(sessionID).maxOutput = maxOutputTokens;
      },
      "chat.headers": (request, { headers }) => {
        const admit = () => this.#admit(request, headers);
        const { attempts } = this.#draft(request.sessionID);
        return attempts && request.agent !== "title" ? attempts.next(admit) : admit();
      },
    };
  }

  hear({ type, properties }: HostEvent): void {
    if (type === "session.idle") this.#drafts.delete(properties.sessionID);
    if (type === "message.part.updated" && properties.part.type === "step-start") {
      this.#answered(properties.part.sessionID);
    }
  }

  /** Call when a tool call of the session begins. */
  called(session: string): void {
    this.#answered(session);
    for (const request of this.#project.session(session).requests) {
      if (request.purpose === "primary") request.hasCalled = true;
    }
  }

  /**
   * Call when the model has begun to answer. If the request did not pass through `fetch`, nothing
   * will show the end of the answer, so its permit is released now.
   */
  #answered(session: string): void {
    for (const request of this.#project.session(session).requests) {
      const { fact, state } = request.work;
      if (request.purpose === "title" || state !== "running" || request.transport) continue;
      void request.finish();
      if (fact.kind !== "request" || this.#unwatchable.has(fact.provider)) continue;
      this.#unwatchable.add(fact.provider);
      const message = `${fact.provider} does not use fetch, so a request counts only until it is answered`;
      this.#project.tell({ message, warning: true });
    }
  }

  async #sawMessages(messages: Messages): Promise<void> {
    const [first] = messages;
    if (!first) return;
    const { sessionID, id: messageID } = first.info;
    // This hook runs once for each step, and not again when v1 retries the step's request.
    Object.assign(this.#draft(sessionID), { messages, attempts: new Attempts() });
    const { update } = await this.#base(sessionID);
    if (!update) return;
    const part = { type: "text", text: update, id: "prt_base", sessionID, messageID } as const;
    messages[0] = { ...first, parts: [part, ...first.parts] };
  }

  async #sawSystem(session: string, system: string[]): Promise<void> {
    if (TITLE_PROMPT.test(system[0] ?? "")) {
      this.#draft(session).titleSystem = system;
      return;
    }
    this.#draft(session).system = system;
    const { block } = await this.#base(session);
    // The block joins the first string, because some chat templates refuse a second system message.
    if (block) system[0] = `${block}\n\n${system[0] ?? ""}`;
  }

  async #base(session: string) {
    // `ready` would throw on bad options, which from these hooks v1 shows only as "Unexpected
    // server error". `chat.headers` throws later, and there the user sees our message.
    await this.#project.link.planned();
    const off = { block: "", update: "" };
    return this.#project.link.plan.precache ? baseOf(this.#project, session) : off;
  }

  async #admit(asked: Hook<"chat.headers">[0], headers: Record<string, string>): Promise<void> {
    const { sessionID, agent, model, provider } = asked;
    const purpose = agent === "title" || agent === "compaction" ? agent : "primary";
    const baseUrl = provider.options?.baseURL ?? model.api?.url;
    const known = { purpose, provider: model.providerID, model: model.id, baseUrl };
    const draft = this.#draft(sessionID);
    const request = await admitRequest(this.#project, sessionID, known, () => {
      const key = provider.options?.apiKey ?? (provider as { key?: string }).key;
      const identity = { servedAs: model.api?.id, account: accountOf(key) };
      if (purpose === "title") {
        const text = measure(draft.titleSystem, contentOf(draft.messages));
        return { ...identity, attempts: TITLE_ATTEMPTS, text };
      }
      return {
        ...identity,
        attempts: ATTEMPTS,
        text: measure(draft.system, contentOf(draft.messages)),
        tools: purpose === "primary" ? (this.#toolsOfAgent.get(agent) ?? BUILT_IN_TOOLS) : {},
        maxOutput: draft.maxOutput,
        prompted: endsWithPrompt(draft.messages),
        prefix: this.#project.link.plan.precache ? prefixHash(known, agent, draft.system) : null,
      };
    });
    if (!request) return;
    headers[HEADER] = request.work.id;
    this.#follow(request, purpose === "primary" ? agent : undefined);
  }

  /** This is apart from `#admit` so that the watcher's closure does not keep the draft alive. */
  #follow(first: ModelRequest, agent: string | undefined): void {
    // The watcher stays after its first use, because the SDK's own retries carry the same header.
    watchers().set(first.work.id, async (send, init) => {
      if (agent && !this.#toolsOfAgent.has(agent)) this.#learnTools(agent, init?.body);
      const request = first.transport ? await first.again() : first;
      return request ? sendForVerdict(request, send, init?.signal ?? undefined) : send();
    });
  }

  #learnTools(agent: string, body: unknown): void {
    if (typeof body !== "string" || !body.startsWith("{")) return;
    this.#toolsOfAgent.set(agent, measure(JSON.stringify(JSON.parse(body).tools)));
  }

  #draft(session: string): Draft {
    const draft = this.#drafts.get(session) ?? {};
    this.#drafts.set(session, draft);
    return draft;
  }
}

/** What v1 says by itself, as when background work ends, is a user's message of synthetic parts. */
function endsWithPrompt(messages: Messages = []): boolean {
  const last = messages.at(-1);
  if (last?.info.role !== "user") return false;
  return last.parts.some(
    (part) => part.type === "file" || (part.type === "text" && !part.synthetic),
  );
}

/** Picks what the model will read out of the stored parts, which also hold ids and times. */
function contentOf(messages: Messages = []): unknown[] {
  return messages.flatMap(({ parts }) =>
    parts.map((part) => {
      if (part.type === "text" || part.type === "reasoning") return part.text;
      if (part.type === "file") return part.mime.startsWith("text/") ? undefined : part;
      if (part.type !== "tool") return undefined;
      const { state } = part;
      if (state.status === "error") return [JSON.stringify(state.input), state.error];
      const kept = state.status === "completed" && !state.time.compacted;
      return [JSON.stringify(state.input), kept && [state.output, state.attachments]];
    }),
  );
}
