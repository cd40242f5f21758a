// What the shim knows of one project: its link to the sidecar, and its sessions.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import manifest from "./package.json" with { type: "json" };
import type { ModelRequest } from "./request.ts";
import { home } from "./sidecar/launcher.ts";
import { Link } from "./sidecar/link.ts";
import type { Base, Call, Notice, Request } from "./sidecar/wire.ts";
import { failure, type Origin, type Work } from "./sidecar/work.ts";

const SESSIONS_KEPT = 500;

export interface Session {
  lineage?: Promise<string[]>;
  stoppedAt: number;
  subagent?: Work;
  requests: ModelRequest[];
  /** A root's block, which it and its descendants keep for life. */
  base?: Promise<Base | undefined>;
  /** What had changed since the block when this subagent's present run began. */
  update?: Promise<Base | undefined>;
  /** What its requests begin with, for its children to repeat. */
  prefix?: Prefix;
}

export interface Prefix {
  model: string;
  system: readonly { type: "text"; text: string }[];
  toolNames: string[];
  /** As sent on the wire. Known only for a protocol in which tools can be replaced. */
  tools?: unknown;
  borrowed: boolean;
}

export class Project {
  readonly link: Link;
  /** The adapters that are loaded for this project. A reload starts one before it ends another. */
  adapters = 0;
  parentOf: (session: string) => Promise<string | undefined> = async () => undefined;
  show: (notice: Notice) => void = () => {};
  readonly #sessions = new Map<string, Session>();
  readonly #prompts = new Map<string, Work[]>();

  /** A reload imports the shim afresh while older calls still run, so this lives on globalThis. */
  static at(directory: string): Project {
    const key = Symbol.for(`opencode-permits ${manifest.version} ${directory}`);
    const shared = globalThis as Record<symbol, Project | undefined>;
    shared[key] ??= new Project(directory);
    return shared[key];
  }

  private constructor(directory: string) {
    this.link = new Link(directory);
    this.link.onNotice = (notice) => this.tell(notice);
  }

  tell(notice: Notice): void {
    this.show(notice);
    if (!notice.warning) return;
    try {
      // Without a TUI nobody sees a toast, and there may be no sidecar to log it.
      mkdirSync(home(), { recursive: true, mode: 0o700 });
      const warning = { at: new Date().toISOString(), message: notice.message };
      writeFileSync(join(home(), "last-warning.json"), JSON.stringify(warning));
    } catch {
      // An unwritable state folder may be what the warning is about.
    }
  }

  known(id: string): Session | undefined {
    return this.#sessions.get(id);
  }

  session(id: string): Session {
    const session = this.#sessions.get(id) ?? { stoppedAt: 0, requests: [] };
    this.#sessions.delete(id);
    this.#sessions.set(id, session);
    for (const [old, { subagent }] of this.#sessions) {
      if (this.#sessions.size <= SESSIONS_KEPT) break;
      if (!subagent && this.worksOf(old).length === 0) this.#sessions.delete(old);
    }
    return session;
  }

  /** The root first, `id` last. */
  lineage(id: string): Promise<string[]> {
    const session = this.session(id);
    session.lineage ??= this.parentOf(id)
      .then(async (parent) => [...(parent ? await this.lineage(parent) : []), id])
      .catch((error) => {
        session.lineage = undefined;
        throw error;
      });
    return session.lineage;
  }

  /** Put a call or request in line. `since` is when the host announced it. */
  async begin(
    id: string,
    since: number,
    fact: Omit<Call, "lineage"> | Omit<Request, "lineage">,
    origin?: Origin,
  ): Promise<Work> {
    const lineage = await this.lineage(id);
    const session = this.session(id);
    if (!outlivesTurn(fact)) {
      // The host abandons a hook without a word, so nothing would ever end this work.
      if (session.stoppedAt >= since) throw failure("the session was interrupted");
      // A compaction can run in the background after its session's end, which would never come again.
      const compacts = fact.kind === "request" && fact.purpose === "compaction";
      if (lineage.length > 1 && this.link.plan.subagents && !compacts) {
        session.subagent ??= this.link.begin({ kind: "subagent", lineage }, { running: true });
        session.subagent.touchedAt = Date.now();
      }
    }
    const work = this.link.begin({ ...fact, lineage });
    work.origin = origin;
    work.touchedAt = since;
    return work;
  }

  worksOf(session: string): Work[] {
    return [...this.link.works.values()].filter((work) => work.session === session);
  }

  /** The calls that a host's event is about, short of those that left a shell running. */
  calls(session: string, message: string | undefined, call?: string): Work[] {
    return this.worksOf(session).filter(
      ({ origin, fact }) =>
        origin &&
        !outlivesTurn(fact) &&
        (message === undefined || (origin.message ?? message) === message) &&
        (call === undefined || origin.call === call),
    );
  }

  /** The session stopped running at `at`. Returns what that has ended, for the caller to end. */
  stopped(id: string, at: number): Work[] {
    const session = this.#sessions.get(id);
    if (!session) return [];
    const over = this.worksOf(id).filter((w) => w.touchedAt <= at && !outlivesTurn(w.fact));
    session.stoppedAt = at;
    session.update = undefined;
    if (session.subagent && session.subagent.touchedAt <= at) session.subagent = undefined;
    return over;
  }

  /** No event will come any more. Ends all work but what `endsByItself`. */
  abandon(endsByItself: (work: Work) => boolean = () => false): void {
    endAll([...this.link.works.values()].filter((work) => !endsByItself(work)));
    for (const session of this.#sessions.values()) session.subagent = undefined;
    this.link.rest();
  }

  /** Marks the calls that a permission prompt holds up, for `top`. */
  prompting(prompt: string, works: Work[]): void {
    if (works.length > 0) this.#prompts.set(prompt, works);
    for (const work of works) work.update({ prompting: true });
  }

  promptAnswered(prompt: string): void {
    for (const work of this.#prompts.get(prompt) ?? []) work.update({ prompting: false });
    this.#prompts.delete(prompt);
  }

  /** For a process that `call` starts. */
  environment(call: Work): Record<string, string> {
    return this.link.environment([this.#sessions.get(call.session ?? "")?.subagent, call]);
  }
}

/** Waiters first, or the permits of the rest would go to them. */
export function endAll(works: Work[]): void {
  for (const work of works) if (work.state === "waiting") work.end();
  for (const work of works) work.end();
}

function outlivesTurn(fact: { kind: string; shell?: unknown; purpose?: string }): boolean {
  return Boolean(fact.shell) || fact.purpose === "title" || fact.purpose === "generate";
}
