// Model requests on v2. They wait in `model.request`, the last hook outside the host's timeouts.

import type { SessionContext, SessionRequest } from "@opencode/plugin/promise/session";
import { measure } from "../measure.ts";
import type { Project } from "../project.ts";
import { ModelRequest } from "../request.ts";
import type { Context, Listener } from "./host.ts";

/** May change the draft. Resolves to the hash of its prefix and the tools it will really send. */
export type Prepare = (draft: SessionContext) => Promise<Shared | undefined>;
export interface Shared {
  prefix: string;
  tools?: unknown;
}

const DRAFT_HOOKS = { context: "primary", compaction: "compaction", generate: "generate" } as const;

export async function limitRequests(
  ctx: Context,
  project: Project,
  prepare: Prepare,
): Promise<Listener> {
  // Measured only when sent, since later plugins may add to a draft.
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

  await ctx.session.hook("model.request", async ({ sessionID, kind, model, baseURL }) => {
    const { draft, shared } = drafts.get(`${sessionID} ${kind}`) ?? {};
    drafts.delete(`${sessionID} ${kind}`);
    const known = { purpose: kind, provider: model.providerID, model: model.id, baseUrl: baseURL };
    await ModelRequest.admit(project, sessionID, known, () => ({
      text: measure(draft?.system, draft?.messages),
      tools: measure(JSON.stringify(shared?.tools ?? draft?.tools)),
      maxOutput: draft?.options.maxTokens,
      prefix: shared?.prefix,
    }));
  });

  const latest = (sessionID: string, ...kinds: string[]) =>
    project
      .session(sessionID)
      .requests.findLast(
        ({ purpose, work }) => kinds.includes(purpose) && work.state !== "waiting",
      );
  const unanswered = (sessionID: string, kind: string) =>
    project
      .session(sessionID)
      .requests.findLast((r) => r.purpose === kind && !r.answered && r.work.state !== "waiting");

  await ctx.session.hook("http.request", async ({ sessionID, kind }) => {
    let request = unanswered(sessionID, kind) ?? latest(sessionID, kind);
    // A compaction is retried without `model.request`.
    if (kind === "compaction" && request?.work.state === "ended") request = await request.again();
    if (request) request.transport = "http";
  });
  await ctx.session.hook("http.response", (exchange) => {
    const request = unanswered(exchange.sessionID, exchange.kind);
    if (request) exchange.response = request.watch(exchange.response);
  });
  await ctx.session.hook("experimental.ws.send", ({ sessionID, kind }) => {
    const request = unanswered(sessionID, kind);
    if (request) request.transport = "websocket";
  });
  await ctx.session.hook("experimental.ws.receive", ({ sessionID, kind }) => {
    unanswered(sessionID, kind)?.responding();
  });

  // The only word of a refused connection.
  await ctx.session.hook("retry", async (retry) => {
    const failed = latest(retry.sessionID, "primary", "compaction");
    if (await failed?.finish()) retry.decision = { retry: true, delay: 0 };
  });

  // A request with no HTTP response has no body to watch, so these events stand in for its end.
  return ({ type, data, ...event }) => {
    if (!("sessionID" in data) || !("created" in event)) return;
    const finish = (purpose: string, applies = (_: ModelRequest) => true) => {
      for (const request of project.known(String(data.sessionID))?.requests ?? []) {
        const over = !request.answered && request.work.touchedAt <= event.created;
        if (over && request.purpose === purpose && applies(request)) void request.finish();
      }
    };
    if (type === "session.step.streamed") finish("primary");
    // Another plugin may have supplied the summary, so that nothing was sent at all.
    if (type === "session.compaction.ended" || type === "session.compaction.failed")
      finish("compaction");
    // A provider with a transport of its own may stream on while its tools, and children, run.
    if (type === "session.tool.called") finish("primary", ({ transport }) => !transport);
  };
}
