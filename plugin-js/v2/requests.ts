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
  const overSockets = new WeakSet<ModelRequest>();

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

  const sent = (sessionID: string, kind: string) =>
    project
      .session(sessionID)
      .requests.find((r) => r.purpose === kind && !r.answered && r.work.state !== "waiting");

  await ctx.session.hook("http.response", (exchange) => {
    const request = sent(exchange.sessionID, exchange.kind);
    if (request) exchange.response = request.watch(exchange.response);
  });

  // A WebSocket has no body to watch, so the end of the step's stream stands in for it.
  await ctx.session.hook("experimental.ws.send", ({ sessionID, kind }) => {
    const request = sent(sessionID, kind);
    if (request) overSockets.add(request);
  });

  // The only word of a refused connection.
  await ctx.session.hook("retry", async (retry) => {
    const { requests } = project.session(retry.sessionID);
    const failed = requests.findLast((r) => r.purpose === "primary" || r.purpose === "compaction");
    if (await failed?.finish()) retry.decision = { retry: true, delay: 0 };
  });

  return (event) => {
    if (event.type !== "session.step.streamed") return;
    if (project.worksOf(event.data.sessionID).length === 0) return;
    for (const request of project.session(event.data.sessionID).requests) {
      if (overSockets.has(request) && request.work.touchedAt <= event.created)
        void request.finish();
    }
  };
}
