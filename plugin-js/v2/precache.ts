// The shared base context on v2: adds the block and, where the sidecar says so, has a child repeat
// its parent's prefix.
//
// The system prompt is set in `context`, so the host writes it for any protocol just as it did
// for the parent. That hook drops tools which the agent lacks, so those are put in the body.

import zlib from "node:zlib";
import type { SessionContext } from "@opencode/plugin/promise/session";
import { baseOf, prefixHash } from "../base.ts";
import type { Project } from "../project.ts";
import type { Prefix, Session } from "../session.ts";
import type { AlignmentQuery } from "../sidecar/wire.ts";
import type { Context } from "./host.ts";
import type { Prepare } from "./requests.ts";

// OpenAI chat, OpenAI Responses and Anthropic all keep their tools in the body's `tools`.
const KNOWN_PROTOCOL = /\/(chat\/completions|responses|messages)$/;
// v2 compresses bodies for some providers, before any hook sees them.
const DECODERS: Record<string, (body: Buffer) => Buffer> = {
  gzip: zlib.gunzipSync,
  zstd: zlib.zstdDecompressSync,
};

export async function shareBase(ctx: Context, project: Project): Promise<Prepare> {
  const prefixOf = ({ sessionID, kind }: { sessionID: string; kind: string }) =>
    kind !== "title" && project.link.plan.alignTools
      ? project.session(sessionID).prefix
      : undefined;

  await ctx.session.hook("http.request", async (exchange) => {
    const { request } = exchange;
    const prefix = prefixOf(exchange);
    if (!prefix || !KNOWN_PROTOCOL.test(new URL(request.url).pathname)) return;
    const encoding = request.headers.get("content-encoding");
    const bytes = Buffer.from(await request.clone().arrayBuffer());
    const body = align(prefix, String(encoding ? DECODERS[encoding]?.(bytes) : bytes));
    if (!body) return;
    const headers = new Headers(request.headers);
    for (const stale of ["content-length", "content-encoding"]) headers.delete(stale);
    exchange.request = new Request(request, { headers, body });
  });
  await ctx.session.hook("experimental.ws.send", (sending) => {
    const prefix = prefixOf(sending);
    if (prefix) sending.frame = align(prefix, sending.frame) ?? sending.frame;
  });

  return async (draft) => {
    await project.link.planned();
    const session = project.session(draft.sessionID);
    const { precache, alignTools } = project.link.plan;
    if (!precache) {
      session.prefix = undefined;
      return undefined;
    }
    const { block, update } = await baseOf(project, draft.sessionID);
    // The block goes after the agent's prompt, which some providers want first, and before the
    // parts that change daily.
    if (block) draft.system.splice(1, 0, { type: "text", text: block });

    const own: Prefix = {
      model: JSON.stringify([draft.model.providerID, draft.model.id]),
      system: [...draft.system],
      toolNames: Object.keys(draft.tools),
      borrowed: false,
    };
    const parentId = (await project.lineage(draft.sessionID)).at(-2);
    const parents = parentId === undefined ? undefined : project.session(parentId).prefix;
    // A child keeps the prefix that it began with, or its own conversation would miss the cache.
    const offered = session.prefix?.borrowed ? session.prefix : parents;
    const role = alignTools && offered && (await roleOf(project, session, own, offered));
    const prefix = offered && role ? { ...offered, borrowed: true } : own;
    session.prefix = prefix;

    const preamble = [update, role].filter(Boolean).join("\n\n");
    draft.system = [...prefix.system];
    if (preamble) {
      const message = { role: "user", content: [{ type: "text", text: preamble }] };
      draft.messages = [
        message as unknown as SessionContext["messages"][number],
        ...draft.messages,
      ];
    }
    return {
      prefix: prefixHash(prefix.model, prefix.system, prefix.toolNames),
      tools: prefix.tools,
    };
  };
}

/** Notes a session's own tools. For one that borrows, returns the body with its parent's. */
function align(prefix: Prefix, text: string): string | undefined {
  const body = text.startsWith("{") ? JSON.parse(text) : {};
  if (!body.tools) return undefined;
  if (prefix.borrowed) return JSON.stringify({ ...body, tools: prefix.tools });
  prefix.tools = body.tools;
  return undefined;
}

/** What a child must be told if it sends the `offered` prefix. Undefined if it is not to. */
async function roleOf(project: Project, session: Session, own: Prefix, offered: Prefix) {
  const query = { own: outline(own), offered: outline(offered) };
  const key = prefixHash(query);
  // The answer is kept, and so is the lack of one, so that a child's bytes stay the same.
  if (session.alignment?.key !== key) {
    const answer = await project.link.query("_host.align", query);
    session.alignment = { key, preamble: answer?.preamble ?? null };
  }
  return session.alignment?.preamble
    ?.map((part) => (typeof part === "string" ? part : own.system[part]?.text))
    .join("\n\n");
}

/** A prefix without its text, which does not leave opencode. */
function outline({ model, system, toolNames, tools }: Prefix): AlignmentQuery["own"] {
  const hashes = system.map(({ text }) => prefixHash(text));
  return { model, system: hashes, tools: toolNames, repeatable: tools !== undefined };
}
