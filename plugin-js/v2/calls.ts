// Tool calls on v2.
//
// Each tool's `execute` is wrapped, because `finally` runs on every ending and `execute.after`
// does not. Only Code Mode's `execute` cannot be wrapped, so it makes do with hooks and events.

import type { Info, Result, ToolContext } from "@opencode/plugin/promise/tool";
import { commandIn, suffixIn } from "../command.ts";
import { endAll, type Project } from "../project.ts";
import type { Work } from "../sidecar/work.ts";
import type { Context, EventOf, Listener } from "./host.ts";
import { Launches } from "./launches.ts";
import { addNotesToError, withNotes } from "./notes.ts";
import { Shells } from "./shells.ts";
import { transformLast } from "./transform.ts";

const CODE_MODE = "execute";
// This is set on a call's context, so that a tool that is wrapped twice takes only one permit.
const ADMITTED = Symbol.for("opencode-permits admitted");

/** Whether the wrapper's `finally` will end this work, so that it depends on no event. */
export function isWrapped({ fact }: Work): boolean {
  return fact.kind === "call" && fact.tool !== CODE_MODE && !fact.shell;
}

export async function admitCalls(ctx: Context, project: Project): Promise<Listener> {
  const shells = new Shells(project);
  const launches = new Launches(project);

  const outerOf = (call: { sessionID: string; messageID: string; id: string }) =>
    project.calls(call.sessionID, call.messageID, call.id).find((work) => !isWrapped(work));

  async function run(tool: string, execute: Info["execute"], input: unknown, context: ToolContext) {
    const { sessionID, messageID, id, signal } = context;
    const outer = outerOf(context);
    const given = (input ?? {}) as Record<string, unknown>;
    const work = await project.begin(
      sessionID,
      project.now(),
      {
        kind: "call",
        tool,
        inner: outer !== undefined,
        background: given.background === true,
        ...(tool === "shell" ? commandIn(given) : suffixIn(given)),
      },
      { message: messageID, call: id },
    );
    const launch = tool === "shell" ? launches.add(work) : undefined;
    const withdraw = () => work.end();
    const interrupt = () => launch?.holder.update({ interrupted: true });
    const notes = (ending?: Result) =>
      outer ? [] : project.takeNotes(launch?.works ?? [work], ending?.metadata?.sessionID);
    try {
      signal.throwIfAborted();
      signal.addEventListener("abort", withdraw);
      await work.admitted;
      // From here an abort only asks the tool to stop. It holds its permits until it has.
      signal.removeEventListener("abort", withdraw);
      signal.addEventListener("abort", interrupt);
      signal.throwIfAborted();
      const result = await execute(input, { ...context, [ADMITTED]: true } as ToolContext);
      shells.returned(launch?.holder ?? work, result.metadata);
      return withNotes(result, notes(result));
    } catch (error) {
      // Such an error also ends the outer call, with no after hook. The host holds back that call's
      // event until its siblings have ended, and they may be queued behind it, so end it here.
      if (endsTheStep(error)) outer?.end();
      // The model would not read a note on any other error.
      const toolFailed = !(endsTheStep(error) || signal.aborted || launch?.refusal);
      if (toolFailed) addNotesToError(error, notes(error as Result));
      throw launch?.refusal ?? error;
    } finally {
      signal.removeEventListener("abort", interrupt);
      endAll((launch?.works ?? [work]).filter(isWrapped));
      // Storing this call's result keeps the host busy. Wait a moment for the next call's grant,
      // which would otherwise lie unread until the host is done.
      await project.link.handedOver();
    }
  }

  const wrapNewTools = await transformLast(ctx, (editor) => {
    for (const { id } of editor.list()) {
      editor.update(id, (tool) => {
        const { execute } = tool;
        tool.execute = (input, context) =>
          ADMITTED in context ? execute(input, context) : run(id, execute, input, context);
      });
    }
  });
  // Each step is given its tools when it begins, which is nearly always after a prompt or a call.
  // No hook comes before the other steps, so `stepEnded` limits them from the step after at latest.
  await ctx.session.hook("prompt", wrapNewTools);

  await ctx.tool.hook("execute.before", async ({ tool, sessionID, messageID, id }) => {
    if (tool !== CODE_MODE) return;
    const origin = { message: messageID, call: id };
    await (await project.begin(sessionID, project.now(), { kind: "call", tool }, origin)).admitted;
  });
  await ctx.tool.hook("execute.after", async (call) => {
    const outer = call.tool === CODE_MODE ? outerOf(call) : undefined;
    if (outer) {
      const notes = project.takeNotes([outer]);
      if (call.status === "error") addNotesToError(call.error, notes);
      else call.result = withNotes(call.result, notes);
      outer.end();
    }
    await wrapNewTools();
  });
  await ctx.shell.hook("create.before", (shell) => {
    launches.creating(shell);
    const work = shells.starting(shell.command);
    if (work) Object.assign(shell.env, project.environment(work));
  });
  // A host without this hook still works, but its commands keep their pools during a prompt.
  await ctx.permission?.hook?.("evaluate", (question) => launches.evaluating(question));

  function callEnded({ data }: EventOf<"session.tool.success" | "session.tool.failed">): void {
    shells.endExited();
    endAll(project.calls(data.sessionID, data.assistantMessageID, data.id));
  }

  function stepEnded({ data }: EventOf<"session.step.ended" | "session.step.failed">): void {
    endAll(project.calls(data.sessionID, data.assistantMessageID));
    void wrapNewTools();
  }

  return {
    "plugin.updated": ({ location }) => {
      if (location?.directory === ctx.location.directory) void wrapNewTools();
    },
    "session.tool.success": callEnded,
    "session.tool.failed": callEnded,
    "session.step.ended": stepEnded,
    "session.step.failed": stepEnded,
    "shell.exited": ({ data }) => shells.exited(data.id),
    "shell.deleted": ({ data }) => shells.exited(data.id),
    "permission.asked": ({ data }) => {
      const { id, sessionID, source } = data;
      if (source) project.prompting(id, project.calls(sessionID, source.messageID, source.id));
      const isOpen = () =>
        ctx.permission.get({ sessionID, requestID: id }).then(Boolean, () => false);
      void launches.find(data)?.sitOut(isOpen);
    },
    "permission.replied": ({ data }) => project.promptAnswered(data.requestID),
  };
}

/** True of a plain rejection or a dismissed question, which Code Mode's code cannot catch. */
function endsTheStep(error: unknown): boolean {
  const tag = (value: unknown) => String((value as { _tag?: unknown } | undefined)?._tag);
  return [error, (error as { error?: unknown } | undefined)?.error].some((cause) =>
    /DeclinedError|CancelledError/.test(tag(cause)),
  );
}
