// What the shim knows of one project: its link to the sidecar, and its sessions.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Session } from "./session.ts";
import { home } from "./sidecar/launcher.ts";
import { Link } from "./sidecar/link.ts";
import type { Call, Notice, Request } from "./sidecar/wire.ts";
import { type Fact, failure, type Origin, type Start, type Work } from "./sidecar/work.ts";

const SESSION_BOUND = 500;
const LONGEST_TITLE = 100;

export class Project {
  readonly link: Link;
  /** How many adapters are loaded. It can be two, as a reload starts the new one first. */
  adapters = 0;
  parentOf: (session: string) => Promise<string | undefined> = async () => undefined;
  show: (notice: Notice) => void = () => {};
  /** The projects of older code that this one replaced under an open v2, the latest first. */
  readonly earlier: Project[] = [];
  #moment = 0;
  readonly #sessions = new Map<string, Session>();
  readonly #prompts = new Map<string, Work[]>();

  constructor(directory: string) {
    this.link = new Link(directory);
    this.link.onNotice = (notice) => this.tell(notice);
    this.link.onNote = ({ session, id, text }) => this.known(session)?.notes.set(id, text);
  }

  /** Shares the sessions of the project that older code made, so that our events end its work. */
  succeed(old: Project): void {
    this.earlier.push(old, ...(old.earlier ?? []));
    this.#moment = old.now();
    old.adapters++; // Otherwise it would conclude that the plugin was removed, and end its work.
    // A step that is under way still calls the old wrappers.
    old.begin = (id, _, ...rest) => this.begin(id, this.now(), ...rest);
  }

  /** All unfinished work, including what older code began. */
  *works(): Generator<Work> {
    for (const { link } of [...this.earlier, this]) yield* link.works.values();
  }

  /** Shows a notice. A warning is also kept in the state folder. */
  tell(notice: Notice): void {
    this.show(notice);
    if (!notice.warning) return;
    try {
      // Without a TUI nobody sees a toast, and there may be no sidecar to log it.
      mkdirSync(home(), { recursive: true, mode: 0o700 });
      const warning = { at: new Date().toISOString(), message: notice.message };
      writeFileSync(join(home(), "last-warning.json"), JSON.stringify(warning));
    } catch {
      // The warning may well be about an unwritable state folder, and it has been shown anyway.
    }
  }

  /** Orders hooks and events. It is a count and not a time, since a clock can be set back. */
  now(): number {
    return ++this.#moment;
  }

  known(id: string): Session | undefined {
    return this.#sessions.get(id) ?? this.earlier[0]?.known(id);
  }

  /** Creates the session if it is new, and marks it as the most recently used. */
  session(id: string): Session {
    if (!this.#sessions.has(id)) this.#makeRoom();
    const session = this.known(id) ?? new Session();
    this.#sessions.delete(id);
    this.#sessions.set(id, session);
    return session;
  }

  /** Notes a session's title, which its first turn changes while that turn may be waiting. */
  named(id: string, text: string | undefined): void {
    const session = this.session(id);
    // Cut by code points, since half of a surrogate pair is not text.
    const title = [...(text ?? "")].slice(0, LONGEST_TITLE).join("").toWellFormed() || undefined;
    if (title === session.title) return;
    session.title = title;
    for (const work of session.works) work.update({ title });
  }

  /** The session's ancestors, the root first, and then `id` itself. */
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

  /** Puts a call or a request in line. `since` is when the host announced it. */
  async begin(
    id: string,
    since: number,
    fact: Omit<Call, "lineage"> | Omit<Request, "lineage">,
    origin?: Origin,
    ticket?: number,
  ): Promise<Work> {
    const lineage = await this.lineage(id);
    const session = this.session(id);
    let oldSlot: Work | undefined;
    if (!outlivesTurn(fact)) {
      // If the turn ended while we awaited, the host has abandoned this hook and will send no
      // further event, so nothing would ever end this work.
      if (session.stoppedAt >= since) throw failure("the session was interrupted");
      // A compaction can run in the background after its subagent has stopped. No second stop
      // would follow to free a slot, so it takes none.
      const compacts = fact.kind === "request" && fact.purpose === "compaction";
      if (lineage.length > 1 && this.link.plan.subagents && !compacts) {
        // A slot covers only the work on its own connection, so one that older code took moves here.
        const slot = session.subagent;
        if (slot?.state === "running" && !this.link.works.has(slot.id)) oldSlot = slot;
        if (!session.subagent || oldSlot) {
          const start = { running: true, ticket: oldSlot?.ticket };
          session.subagent = this.#add(session, { kind: "subagent", lineage }, start);
          session.note = undefined;
        }
        session.subagent.touchedAt = Math.max(session.subagent.touchedAt, since);
      }
    }
    const work = this.#add(session, { ...fact, lineage }, { ticket });
    work.origin = origin;
    work.touchedAt = since;
    void work.admitted.then(
      ({ note }) => note && this.#keepNote(session, work, note),
      () => {},
    );
    oldSlot?.end();
    return work;
  }

  /** Counts ended work again, under a new id, because it has turned out to be still running. */
  resume({ fact, session = "" }: Work): Work {
    const work = this.#add(this.session(session), fact, { running: true });
    work.touchedAt = this.now();
    return work;
  }

  /**
   * The calls that a host's event is about. An undefined `message` or `call` matches any.
   * A call that has left a shell running is not among them, since only the shell's exit ends it.
   */
  calls(session: string, message: string | undefined, call?: string): Work[] {
    return (this.known(session)?.works ?? []).filter(
      ({ origin, fact }) =>
        origin &&
        !outlivesTurn(fact) &&
        (message === undefined || (origin.message ?? message) === message) &&
        (call === undefined || origin.call === call),
    );
  }

  /** Notes that a turn ended at `at`. Returns the work of that turn, for the caller to end. */
  stopped(id: string, at: number): Work[] {
    for (const { link } of this.earlier) link.rest();
    const session = this.known(id);
    if (!session) return [];
    const over = session.works.filter((w) => w.touchedAt <= at && !outlivesTurn(w.fact));
    session.stoppedAt = at;
    session.update = undefined;
    if (session.subagent && session.subagent.touchedAt <= at) session.subagent = undefined;
    return over;
  }

  /** For when the plugin is unloaded, and hears no more events. Ends the work that needs one. */
  abandon(endsByItself: (work: Work) => boolean = () => false): void {
    endAll([...this.works()].filter((work) => !endsByItself(work)));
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

  /**
   * Removes the notes for a call's result: its own, and the guard's on calls that have returned.
   * `child` is the session that the result names, if the call ran a subagent.
   */
  takeNotes(works: Work[], child?: unknown): string[] {
    const waiters = [...works, typeof child === "string" ? this.known(child) : undefined];
    const waits = waiters.flatMap((waiter) => waiter?.note ?? []);
    for (const waiter of waiters) if (waiter) waiter.note = undefined;
    const notes = this.known(works[0]?.session ?? "")?.notes ?? new Map<string, string>();
    const due = [...notes].filter(([id]) => {
      const about = this.link.works.get(id);
      return !about || works.includes(about) || outlivesTurn(about.fact);
    });
    for (const [id] of due) notes.delete(id);
    return [...waits, ...due.map(([, text]) => text)];
  }

  /** The variables that let a process use the permits of its call. The innermost work is last. */
  environment(...works: Work[]): Record<string, string> {
    return this.link.environment([this.known(works[0]?.session ?? "")?.subagent, ...works]);
  }

  /** Only code reads an inner call's result, so its note goes to the call that the model made. */
  #keepNote(session: Session, work: Work, note: string): void {
    const { fact, origin } = work;
    // On v1 an inner call's id is "<outer id>/<n>", and on v2 it is the outer call's.
    const contains = (outer: Work) => `${origin?.call}/`.startsWith(`${outer.origin?.call}/`);
    const calls = this.calls(work.session ?? "", origin?.message);
    if (fact.kind !== "call") session.note = note;
    else if (fact.inner) (calls.find(contains) ?? work).note = note;
    else work.note = note;
  }

  #add(session: Session, fact: Fact, start?: Start): Work {
    const work = this.link.begin({ ...fact, title: session.title }, start);
    session.add(work);
    return work;
  }

  /** Forgets the least recently used sessions, but never one that has unfinished work. */
  #makeRoom(): void {
    for (const [id, session] of this.#sessions) {
      if (this.#sessions.size < SESSION_BOUND) break;
      if (!session.subagent && session.works.length === 0) this.#sessions.delete(id);
    }
  }
}

/** Ends the waiters first. Otherwise they would be granted the permits that the others release. */
export function endAll(works: Work[]): void {
  for (const work of works) if (work.state === "waiting") work.end();
  for (const work of works) work.end();
}

/** A background shell, a title and text generated on the side all go on after their turn. */
function outlivesTurn(fact: { kind: string; shell?: unknown; purpose?: string }): boolean {
  return Boolean(fact.shell) || fact.purpose === "title" || fact.purpose === "generate";
}
