// Model requests on v2. They wait in `model.request`, the last hook outside the host's timeouts.

import type {
  SessionContext,
  SessionRequest,
  SessionRetry,
} from "@opencode/plugin/promise/session";
import { admitRequest } from "../admission.ts";
import { BoundedMap } from "../bounded.ts";
import { measure } from "../measure.ts";
import { followedBy, noted, withNote } from "../note.ts";
import type { Project } from "../project.ts";
import type { ModelRequest } from "../request.ts";
import { ERROR_BOUND } from "../scanner.ts";
import type { Reply } from "../sidecar/wire.ts";
import type { Backlog } from "./backlog.ts";
import { currentFiber, endOf, type Fiber } from "./fiber.ts";
import type { Context, Listener } from "./host.ts";
import { identities } from "./identity.ts";

/** May change the draft. Resolves to the hash of its prefix and the tools it will really send. */
export type Prepare = (draft: SessionContext) => Promise<Shared | undefined>;
export interface Shared {
  prefix: string;
  tools?: unknown;
}

const DRAFT_HOOKS = { context: "primary", compaction: "compaction", generate: "generate" } as const;
const PROMPT_BOUND = 200;

export async function admitRequests(
  ctx: Context,
  project: Project,
  backlog: Backlog,
  prepare: Prepare,
): Promise<Listener> {
  // A draft is kept and measured only when it is about to be sent, as later plugins may add to it.
  const drafts = new Map<
    string,
    { draft: SessionRequest & { tools?: unknown }; shared?: Shared }
  >();

  for (const [hook, kind] of Object.entries(DRAFT_HOOKS)) {
    await ctx.session.hook(hook as keyof typeof DRAFT_HOOKS, async (draft) => {
      const shared = await prepare(draft);
      drafts.set(`${draft.sessionID} ${kind}`, { draft, shared });
    });
  }
  await ctx.session.hook(
    "title",
    (draft) => void drafts.set(`${draft.sessionID} title`, { draft }),
  );

  // In a draft, what v2 says by itself has the role "user" too. Only the id tells a prompt from it.
  const prompts = new BoundedMap<string, true>(PROMPT_BOUND);
  await ctx.session.hook("prompt", ({ messageID }) => void prompts.set(messageID, true));
  const endsWithPrompt = (messages: SessionRequest["messages"] = []) => {
    // A reminder that a plugin adds has no id.
    const last = messages.findLast(({ id, role }) => (role === "user" ? id : role !== "system"));
    return prompts.has(last?.id ?? "");
  };

  const identityOf = identities(ctx);
  await ctx.session.hook("model.request", async ({ sessionID, kind, model, baseURL }) => {
    const { draft, shared } = drafts.get(`${sessionID} ${kind}`) ?? {};
    drafts.delete(`${sessionID} ${kind}`);
    const known = { purpose: kind, provider: model.providerID, model: model.id, baseUrl: baseURL };
    const details = async () => ({
      ...(await identityOf(model.providerID, model.id)),
      text: measure(draft?.system, draft?.messages),
      tools: measure(JSON.stringify(shared?.tools ?? draft?.tools)),
      maxOutput: draft?.options.maxTokens,
      prefix: shared?.prefix,
      prompted: endsWithPrompt(draft?.messages),
    });
    const over = endOf(currentFiber());
    const request = await admitRequest(project, sessionID, known, details, over);
    // A title has a fiber of its own, whatever its transport. Another plugin may generate text on
    // a fiber that never ends, so such a request keeps its silence timer until it goes over HTTP.
    if (kind === "title") request?.follow(over);
    if (!request) return;
    request.behindBacklog = true;
    backlog.whenHeard(() => {
      request.behindBacklog = false;
    });
  });

  const admitted = (sessionID: string, ...kinds: string[]) => {
    const { requests } = project.session(sessionID);
    return requests.filter(
      ({ purpose, work }) => kinds.includes(purpose) && work.state !== "waiting",
    );
  };
  const unanswered = (sessionID: string, kind: string) =>
    admitted(sessionID, kind).findLast(({ answered }) => !answered);

  // Each HTTP exchange has a fiber of its own, which tells apart a session's "generate" requests.
  const sentOn = new WeakMap<Fiber, ModelRequest>();

  await ctx.session.hook("http.request", async ({ sessionID, kind }) => {
    const fiber = currentFiber();
    const requests = admitted(sessionID, kind);
    let request = requests.find(({ transport, work }) => !transport && work.state === "running");
    if (!request) {
      request = requests.at(-1);
      // The host retries these without calling `model.request`, so the retry waits here.
      if (kind === "compaction" || kind === "generate") request = await request?.again();
    }
    if (!request) return;
    request.sent("http");
    request.follow(endOf(fiber));
    if (fiber) sentOn.set(fiber, request);
  });
  await ctx.session.hook("http.response", (exchange) => {
    const fiber = currentFiber();
    const request = (fiber && sentOn.get(fiber)) ?? unanswered(exchange.sessionID, exchange.kind);
    if (request) exchange.response = noted(request, request.watch(exchange.response));
  });
  await ctx.session.hook("experimental.ws.send", ({ sessionID, kind }) => {
    unanswered(sessionID, kind)?.sent("websocket");
  });
  await ctx.session.hook("experimental.ws.receive", async (received) => {
    const request = unanswered(received.sessionID, received.kind);
    request?.receive(received.frame);
    const note = (await request?.judged())?.note;
    if (note) received.frame = withNote(received.frame, note);
  });

  // The request may have had no response, as when its connection was refused.
  await ctx.session.hook("retry", async (retry) => {
    const failed = admitted(retry.sessionID, "primary", "compaction").at(-1);
    const { error } = retry;
    const verdict = await failed?.finish(replyOf(error));
    // For some plans, v2 puts words of its own in place of the provider's.
    if (verdict?.note && !error.message.includes(verdict.note)) {
      Reflect.set(error, "message", followedBy(error.message, verdict.note));
    }
    if (verdict?.retry) retry.decision = { retry: true, delay: 0 };
    else if (verdict?.retryLater && !retry.decision.retry) {
      retry.decision = { retry: true, delay: Math.min(2 ** (retry.attempt - 1), 10) * 1000 };
    }
  });

  /** Ends the requests that were made before `event` and have had no HTTP response. */
  function finishUnanswered(
    event: { data: { sessionID: string } },
    purpose: string,
    applies = (_: ModelRequest) => true,
  ): void {
    for (const request of project.known(event.data.sessionID)?.requests ?? []) {
      const over = !request.answered && !request.behindBacklog && request.work.state !== "waiting";
      if (over && request.purpose === purpose && applies(request)) void request.finish();
    }
  }

  // A request with no HTTP response has no body to watch, so these events stand in for its end.
  return {
    "session.step.streamed": (event) => finishUnanswered(event, "primary"),
    // Another plugin may have supplied the summary, so that nothing was sent at all.
    "session.compaction.ended": (event) => finishUnanswered(event, "compaction"),
    "session.compaction.failed": (event) => finishUnanswered(event, "compaction"),
    // A provider with a transport of its own may keep its stream open while the tools run. If
    // it kept its permit too, a subagent that one of those tools starts could never get one.
    "session.tool.called": (event) =>
      finishUnanswered(event, "primary", ({ transport }) => !transport),
  };
}

function replyOf({ message, status, response, retryAfterMs }: SessionRetry["error"]): Reply {
  const headers = retryAfterMs === undefined ? undefined : { "retry-after-ms": `${retryAfterMs}` };
  return { error: (response?.body || message).slice(0, ERROR_BOUND), status, headers };
}
