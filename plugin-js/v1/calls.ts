// Tool calls on v1, where tools cannot be wrapped.
//
// A success ends in the after hook and a failure in a part event. A waiter must throw when its
// turn is over, because v1 runs the tool as soon as the before hook resolves, even after an abort.
// For bash, `shell.env` comes after every permission prompt and before the command's timeout starts.

import { Command, commandIn, suffixIn } from "../command.ts";
import { endAll, type Project } from "../project.ts";
import { failure, type Work } from "../sidecar/work.ts";
import { reportSignalsAsStatus } from "./exits.ts";
import type { HostEvent, ToolPart } from "./host.ts";

interface Call {
  tool: string;
  sessionID: string;
  callID: string;
}

/** An MCP tool's has `content`, and any other's has `output`. */
interface Result {
  output?: unknown;
  content?: object[];
  metadata?: { sessionId?: unknown };
}

interface Turn {
  /** The message of each call that the model has announced. */
  messages: Map<string, string>;
  /** The calls of the present step that have reached the before hook. */
  begun: Set<string>;
  /** The stream broke, and the host has not yet tried again. */
  broken: boolean;
}

// An aborted tool takes a moment to die. It keeps its permits until the host reports its end,
// which usually comes well within this time, but may never come.
const DYING_MS = 1000;
// A second call with the same id has no part, so no event would tell of its failure. It keeps its
// permits for at most this long.
const REPEATED_ID_MS = 10_000;

const DEFAULT_TIMEOUT_MS =
  Number(process.env.OPENCODE_EXPERIMENTAL_BASH_DEFAULT_TIMEOUT_MS) || undefined;

export class Calls {
  readonly #project: Project;
  readonly #turns = new Map<string, Turn>();
  /** The host passes both hooks the same arguments object, which tells apart calls of one id. */
  readonly #byArguments = new WeakMap<object, Work>();
  readonly #deadlines = new WeakMap<Work, ReturnType<typeof setTimeout>>();
  readonly #commands = new WeakMap<Work, Command>();
  readonly #bashIsBuiltIn: () => Promise<boolean>;

  constructor(project: Project, bashIsBuiltIn: () => Promise<boolean>) {
    this.#project = project;
    this.#bashIsBuiltIn = bashIsBuiltIn;
  }

  async before({ tool, sessionID, callID }: Call, args: Record<string, unknown>): Promise<void> {
    const turn = this.#turns.get(sessionID);
    // A hook can still fire after its stream has broken or its turn has been aborted.
    if (turn ? turn.broken : this.#project.session(sessionID).stoppedAt) {
      throw failure("the session was interrupted");
    }
    const repeated = turn?.begun.has(callID);
    turn?.begun.add(callID);
    // The id of a call made inside Code Mode is "<outer id>/<n>".
    const outer = callID.replace(/\/\d+$/, "");
    const inner = outer !== callID && turn?.begun.has(outer) === true;
    const given = { timeout: DEFAULT_TIMEOUT_MS, ...args };
    const details = tool === "bash" ? commandIn(given) : suffixIn(given);
    const work = await this.#project.begin(
      sessionID,
      this.#project.now(),
      { kind: "call", tool, inner, ...details, background: args?.background === true },
      { message: turn?.messages.get(inner ? outer : callID), call: callID },
    );
    if (args) this.#byArguments.set(args, work);
    if (tool === "bash") this.#commands.set(work, new Command(this.#project, work));
    await work.admitted;
    if (repeated) this.#endAfter(work, REPEATED_ID_MS);
  }

  after({ sessionID, callID, args }: Call & { args: object }, result?: Result): void {
    const work = this.#byArguments.get(args) ?? this.#running(sessionID, callID)[0];
    const works = work ? this.#worksOf(work) : [];
    if (result && work?.fact.kind === "call" && !work.fact.inner) {
      const take = () => this.#project.takeNotes(works, result.metadata?.sessionId);
      if (typeof result.output === "string")
        result.output = [result.output, ...take()].join("\n\n");
      else result.content?.push(...take().map((text) => ({ type: "text", text })));
    }
    endAll([...this.#inside(sessionID, callID), ...works]);
  }

  /** Resolves to a command's variables once it may start. */
  async launch({ sessionID = "", callID = "" }): Promise<Record<string, string>> {
    const unstarted = this.#unstarted(sessionID, callID);
    // Of two calls with one id, the one that was asked about is probably still at its prompt.
    const command = unstarted.find((each) => !each.withoutPools) ?? unstarted[0];
    if (!command) return {};
    // A command that has started always reaches the after hook, so it needs no deadline.
    command.call.spawned = true;
    if (this.#project.link.plan.commands) reportSignalsAsStatus(this.#project);
    clearTimeout(this.#deadlines.get(command.call));
    try {
      if (command.withoutPools) await command.retakePools();
    } catch (error) {
      endAll(command.works);
      throw error;
    }
    return command.environment;
  }

  hear({ type, properties }: HostEvent): void {
    if (type === "message.part.updated") {
      const { part } = properties;
      if (part.type === "tool") this.#toolChanged(part);
      if (part.type === "step-finish") {
        endAll(this.#project.calls(part.sessionID, part.messageID));
        const turn = this.#turns.get(part.sessionID);
        turn?.begun.clear();
        turn?.messages.clear();
      }
    } else if (type === "session.status" && properties.status.type === "busy") {
      this.#turn(properties.sessionID).broken = false;
    } else if (type === "session.status" && properties.status.type === "retry") {
      const turn = this.#turn(properties.sessionID);
      turn.broken = true;
      turn.begun.clear();
      this.#abandon(this.#project.calls(properties.sessionID, undefined));
    } else if (type === "session.idle") {
      this.#turns.delete(properties.sessionID);
      this.#abandon(this.#project.stopped(properties.sessionID, this.#project.now()));
    } else if (type === "session.created" || type === "session.updated") {
      const { id, title } = properties.info;
      this.#project.named(id, title?.replace(/ \(@\S+ subagent\)$/, ""));
    } else if (type === "session.deleted") {
      this.#deleted(properties.info.id);
    } else if (type === "permission.asked") {
      const { id, sessionID, tool } = properties;
      this.#project.prompting(id, this.#running(sessionID, tool?.callID ?? ""));
      void this.#giveUpPools(sessionID, tool?.callID ?? "");
    } else if (type === "permission.replied") {
      this.#project.promptAnswered(properties.requestID);
    }
  }

  async #giveUpPools(session: string, call: string): Promise<void> {
    // Another plugin's bash may never call `shell.env`, and would then run without its pools.
    if (this.#unstarted(session, call).length === 0 || !(await this.#bashIsBuiltIn())) return;
    // By now the prompt may have been answered and the command started. And if two calls have this
    // id, there is no telling which of them was asked about.
    const [command, twin] = this.#unstarted(session, call);
    if (!twin) command?.giveUpPools();
  }

  #toolChanged({ id, sessionID, messageID, callID, state }: ToolPart): void {
    if (state.status === "pending") this.#turn(sessionID).messages.set(callID, messageID);
    if (state.status === "error") {
      const [failed] = this.#project.calls(sessionID, messageID, callID);
      // For a slash command's subtask, the before hook was given the part's id as the call's id.
      const subtask = this.#project.calls(sessionID, undefined, id);
      if (failed) endAll([...this.#inside(sessionID, callID), ...this.#worksOf(failed)]);
      endAll(subtask);
    }
    // An inner call has no part of its own, so its failure shows only in the outer call's part.
    state.metadata?.toolCalls?.forEach((inner, index) => {
      if (inner.status !== "error") return;
      endAll(this.#project.calls(sessionID, messageID, `${callID}/${index + 1}`));
    });
  }

  /** v1 lets a deleted session's calls run on, and says no more of those that fail. */
  #deleted(session: string): void {
    this.#turns.delete(session);
    this.#abandon(this.#project.stopped(session, this.#project.now()), (work) => work.spawned);
  }

  /** Ends the work of a turn that is over, but gives the tools that are running time to die. */
  #abandon(works: Work[], willSayWhenDone = (_: Work) => false): void {
    const isTool = ({ fact, state }: Work) =>
      fact.kind === "call" && fact.tool !== "task" && state === "running";
    endAll(works.filter((work) => !isTool(work)));
    for (const work of works.filter(isTool))
      if (!willSayWhenDone(work)) this.#endAfter(work, DYING_MS);
  }

  #endAfter(work: Work, ms: number): void {
    this.#deadlines.set(work, setTimeout(() => work.end(), ms).unref());
  }

  #turn(session: string): Turn {
    const turn = this.#turns.get(session) ?? {
      messages: new Map(),
      begun: new Set(),
      broken: false,
    };
    this.#turns.set(session, turn);
    return turn;
  }

  #running(session: string, call: string): Work[] {
    return this.#project.calls(session, undefined, call).filter(({ state }) => state === "running");
  }

  #unstarted(session: string, call: string): Command[] {
    const works = this.#running(session, call).filter(({ spawned }) => !spawned);
    return works.flatMap((work) => this.#commands.get(work) ?? []);
  }

  #worksOf(call: Work): Work[] {
    return this.#commands.get(call)?.works ?? [call];
  }

  #inside(session: string, outer: string): Work[] {
    const calls = this.#project.calls(session, undefined);
    return calls.filter(({ origin }) => origin?.call.startsWith(`${outer}/`));
  }
}
