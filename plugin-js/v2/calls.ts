// Tool calls on v2.
//
// Each tool's `execute` is wrapped, because `finally` runs on every ending and `execute.after`
// does not. Only Code Mode's `execute` cannot be wrapped, so it makes do with hooks and events.

import type { Info, ToolContext } from "@opencode/plugin/promise/tool";
import { endAll, type Project } from "../project.ts";
import type { Work } from "../sidecar/work.ts";
import type { Context, HostEvent, Listener } from "./host.ts";
import { Shells } from "./shells.ts";

const CODE_MODE = "execute";
// Set on the context, so that a tool that is wrapped twice takes one permit.
const ADMITTED = Symbol.for("opencode-permits admitted");

export function isWrapped({ fact }: Work): boolean {
  return fact.kind === "call" && fact.tool !== CODE_MODE && !fact.shell;
}

export async function limitCalls(ctx: Context, project: Project): Promise<Listener> {
  const shells = Shells.of(project);

  const outerOf = (call: { sessionID: string; messageID: string; id: string }) =>
    project.calls(call.sessionID, call.messageID, call.id).find((work) => !isWrapped(work));

  async function run(tool: string, execute: Info["execute"], input: unknown, context: ToolContext) {
    const { sessionID, messageID, id, signal } = context;
    const outer = outerOf(context);
    const { command, background } = (input ?? {}) as Record<string, unknown>;
    const work = await project.begin(
      sessionID,
      Date.now(),
      {
        kind: "call",
        tool,
        inner: outer !== undefined,
        background: background === true,
        command: tool === "shell" && typeof command === "string" ? command : null,
      },
      { message: messageID, call: id },
    );
    const withdraw = () => work.end();
    try {
      signal.throwIfAborted();
      signal.addEventListener("abort", withdraw);
      await work.admitted;
      // From here an abort only asks the tool to stop. It holds its permits until it has.
      signal.removeEventListener("abort", withdraw);
      signal.throwIfAborted();
      shells.expect(work);
      const result = await execute(input, { ...context, [ADMITTED]: true } as ToolContext);
      shells.returned(work, result.metadata);
      return result;
    } catch (error) {
      // This ends the outer call with no hook, and its event waits for the calls queued behind it.
      if (endsTheStep(error)) outer?.end();
      throw error;
    } finally {
      shells.forget(work);
      if (isWrapped(work)) work.end();
      // Else the next call's grant would lie unread while the host stores this one's result.
      await project.link.handedOver();
    }
  }

  const wrapAll = () =>
    ctx.tool.transform((editor) => {
      for (const { id } of editor.list()) {
        editor.update(id, (tool) => {
          const { execute } = tool;
          tool.execute = (input, context) =>
            ADMITTED in context ? execute(input, context) : run(id, execute, input, context);
        });
      }
    });

  // A transform sees only the tools of plugins that registered before it, so go to the back.
  let wrapping = Promise.resolve(await wrapAll());
  const wrapAgain = () => {
    wrapping = wrapping.then(async (old) => {
      const fresh = await wrapAll().catch(() => old); // fails once this plugin is unloaded
      if (fresh !== old) await old.dispose();
      return fresh;
    });
    return wrapping;
  };
  // `plugin.updated` lags, and a first prompt does not wait for it.
  let firstPrompt: Promise<unknown> | undefined;
  await ctx.session.hook("prompt", async () => {
    firstPrompt ??= wrapAgain();
    await firstPrompt;
  });

  await ctx.tool.hook("execute.before", async ({ tool, sessionID, messageID, id }) => {
    if (tool !== CODE_MODE) return;
    const origin = { message: messageID, call: id };
    await (await project.begin(sessionID, Date.now(), { kind: "call", tool }, origin)).admitted;
  });
  await ctx.tool.hook("execute.after", (call) => {
    if (call.tool === CODE_MODE) outerOf(call)?.end();
  });
  await ctx.shell.hook("create.before", ({ command, env }) => {
    const work = shells.starting(command);
    if (work) Object.assign(env, project.environment(work));
  });

  return (event: HostEvent) => {
    switch (event.type) {
      case "plugin.updated":
        if (event.location?.directory === ctx.location.directory) void wrapAgain();
        break;
      case "session.tool.success":
      case "session.tool.failed":
        endAll(project.calls(event.data.sessionID, event.data.assistantMessageID, event.data.id));
        break;
      case "session.step.ended":
      case "session.step.failed":
        endAll(project.calls(event.data.sessionID, event.data.assistantMessageID));
        break;
      case "shell.exited":
      case "shell.deleted":
        shells.exited(event.data.id);
        break;
      case "permission.asked": {
        const { id, sessionID, source } = event.data;
        if (source) project.prompting(id, project.calls(sessionID, source.messageID, source.id));
        break;
      }
      case "permission.replied":
        project.promptAnswered(event.data.requestID);
    }
  };
}

/** A plain rejection or a dismissed question, as opposed to an error that the code can catch. */
function endsTheStep(error: unknown): boolean {
  const tag = (value: unknown) => String((value as { _tag?: unknown } | undefined)?._tag);
  return [error, (error as { error?: unknown } | undefined)?.error].some((cause) =>
    /DeclinedError|CancelledError/.test(tag(cause)),
  );
}
