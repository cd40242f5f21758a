// The adapter for opencode v2.

import type { Project } from "../project.ts";
import { type Question, replyTo } from "../questions.ts";
import { failure } from "../sidecar/work.ts";
import { witness } from "../witness.ts";
import { Backlog } from "./backlog.ts";
import { admitCalls, isWrapped } from "./calls.ts";
import { channel } from "./channel.ts";
import { warnOfCopies } from "./copies.ts";
import type { Context, HostEvent, Listener } from "./host.ts";
import { shareBase } from "./precache.ts";
import { admitRequests } from "./requests.ts";
import { endTurns } from "./turns.ts";
import { projectAt } from "./upgrade.ts";

const REQUIRED = "2.1.2";
// An edit to the options unloads the plugin and loads it again. Only when this long has passed
// with no new load do we take it that the plugin has been removed.
const RELOAD_MS = 3000;

export async function setup(ctx: Context): Promise<(() => void) | undefined> {
  // v1 calls this as well as `server`, but with a context that has no `tool` or `session`.
  if (!ctx.tool && !ctx.session) return;
  try {
    return await adapt(ctx);
  } catch (error) {
    await failEveryTurn(ctx, error as Error);
  }
}

async function adapt(ctx: Context): Promise<() => void> {
  const { directory } = ctx.location;
  const project = projectAt(directory);
  project.parentOf = async (sessionID) => {
    const { parentID, title } = await ctx.session.get({ sessionID });
    project.named(sessionID, title);
    return parentID;
  };
  const { events } = await ctx.rpc.register(channel, {
    ask: (question) => replyTo(question as Question, project),
  });
  const backlog = new Backlog((mark) => events.emit("mark", mark));
  const listeners: Listener[] = [
    backlog.listener,
    await admitCalls(ctx, project),
    await admitRequests(ctx, project, backlog, await shareBase(ctx, project)),
    endTurns(project, backlog),
    await warnOfCopies(ctx, project),
  ];
  project.show = (notice) => {
    if (notice.warning) console.error(`opencode-permits: ${notice.message}`);
    events.emit("notice", { ...notice }).catch(() => {});
  };
  project.link.onChange = () => void events.emit("changed", {}).catch(() => {});

  const unloaded = new AbortController();
  void listen(ctx, listeners, project, unloaded.signal);
  const options = ctx.options ?? {};
  project.link.configure(options);
  project.adapters++;
  witness(options);

  return () => {
    project.adapters--;
    setTimeout(() => {
      unloaded.abort();
      // A wrapped call ends by itself, and keeps its permits until then.
      if (project.adapters === 0) project.abandon(isWrapped);
    }, RELOAD_MS).unref();
  };
}

async function listen(
  ctx: Context,
  listeners: Listener[],
  project: Project,
  signal: AbortSignal,
): Promise<void> {
  const warn = (cause: unknown) => {
    const message = `an event was missed, so a permit may be held too long (${cause})`;
    if (!signal.aborted) project.tell({ message, warning: true });
  };
  // v2 encodes each event for each subscriber, every token of an answer included, so we name the
  // types that we need. An older v2 takes no notice of that, and sends them all.
  const wanted = { types: [...new Set(listeners.flatMap(Object.keys))], signal };
  try {
    for await (const event of ctx.event.subscribe(wanted)) {
      for (const listener of listeners) {
        try {
          (listener[event.type] as ((event: HostEvent) => void) | undefined)?.(event);
        } catch (error) {
          warn(error);
        }
      }
    }
  } catch (error) {
    warn(error);
  }
}

/** Throwing from `setup` would only drop the plugin, and leave the session unlimited. */
async function failEveryTurn(ctx: Context, cause: Error): Promise<void> {
  const refuse = () => {
    throw failure(
      `this plugin needs opencode ${REQUIRED} or later, and cannot work on ` +
        `${ctx.app?.version ?? "this one"} (${cause.message}). Upgrade opencode, or unlist it.`,
    );
  };
  await Promise.allSettled([
    (async () => ctx.session.hook("model.request", refuse))(),
    (async () => ctx.tool.hook("execute.before", refuse))(),
  ]);
}
