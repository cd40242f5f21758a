// A project's options and unfinished work, told to whichever sidecar is running.
//
// A sidecar stores no leases, so this is the record from which a new one rebuilds its ledger.
// docs/api.md has the rules, which the Python client's link follows too.

import { Connection } from "./connection.ts";
import { Greeter } from "./greeter.ts";
import { guessPlan, mayGoWithout } from "./outage.js";
import { type Notification, Refusal, type Rpc } from "./rpc.ts";
import type { Content, Note, Notice, Plan, Reply, Verdict, Wire } from "./wire.ts";
import { type Fact, failure, type Start, Work } from "./work.ts";

type Options = Record<string, unknown> & { sidecar?: { command?: unknown } };

const LEASE_VARIABLE = "OPENCODE_PERMITS_LEASE";
const EVERY_SESSION = "*";

export class Link {
  readonly works = new Map<string, Work>();
  onNotice: (notice: Notice) => void = () => {};
  onNote: (note: Note) => void = () => {};
  /** Called when what `panel` gives, or `lines`, may have changed. */
  onChange: () => void = () => {};
  /** Why work waits, by root session. */
  lines: Record<string, string> = {};
  readonly #project: string;
  readonly #ancestors = process.env[LEASE_VARIABLE]?.split(",").filter(Boolean) ?? [];
  readonly #connection: Connection;
  readonly #greeter = new Greeter();
  /** When each work began, by `performance.now()`. Its ticket would not do, since the wall clock can be set. */
  readonly #beganAt = new WeakMap<Work, number>();
  #options: Options = {};
  #lastValid: Options | undefined;
  #plan: Plan | undefined;
  /** Whether the sidecar accepted `#options`. Undefined until it has answered. */
  #verdict: "valid" | "last valid kept" | Refusal | undefined;
  #awaited: PromiseWithResolvers<Rpc | undefined> | undefined;
  #released: Promise<unknown> | undefined;
  #warnedOfOutage = false;
  #toldOfStart = false;

  constructor(project: string) {
    this.#project = project;
    this.#connection = new Connection({
      needed: () => this.works.size > 0 || this.#awaited !== undefined,
      command: () => this.#inForce?.sidecar?.command,
      mayGoWithout: () => mayGoWithout(this.#inForce),
      heartbeatMs: () => Math.min((this.#plan?.ttlMs ?? Infinity) / 3, 500),
      attach: (rpc) => this.#attach(rpc),
      up: (rpc) => this.#resend(rpc),
      down: () => this.#startOver(),
      heartbeat: (rpc) => this.#renew(rpc),
      hear: (notification) => this.#hear(notification),
      starting: (notice) => this.#showStart(notice),
      outageChanged: () => this.onChange(),
      unavailable: (why) => this.#unavailable(why),
    });
  }

  /** What the adapters must report. Until a sidecar has said, it is guessed from the options. */
  get plan(): ReturnType<typeof guessPlan> {
    return this.#plan ?? guessPlan(this.#options);
  }

  configure(options: Options): void {
    this.#options = options;
    this.#verdict = undefined;
    const { rpc } = this.#connection;
    void this.#await();
    if (!rpc) return;
    this.#attach(rpc).then(
      () => {
        // The new plan may need parts of a fact that the old one left out, such as the command.
        for (const work of this.works.values()) this.#tellChange(work);
        this.#stopAwaiting(rpc);
        this.onChange();
      },
      () => {}, // The connection closed, and the next one will attach.
    );
  }

  /** Resolves once `plan` is the sidecar's, or there is no sidecar to ask. */
  async planned(): Promise<void> {
    if (this.#verdict) return;
    // A turn may begin long after the notice that was shown when the plugin loaded.
    this.#toldOfStart = false;
    await this.#await();
  }

  /** The same, but throws if the sidecar has refused this plugin or its options. */
  async ready(): Promise<void> {
    await this.planned();
    if (this.#verdict instanceof Refusal) throw failure(this.#verdict.message);
  }

  begin(fact: Fact, start: Start = {}): Work {
    const listener = {
      changed: () => this.#tellChange(work),
      ended: () => {
        this.works.delete(work.id);
        if (this.works.size === 0 && !this.#connection.rpc) this.#show({});
        this.#released = this.#connection.rpc?.call("lease.release", { id: work.id });
        this.#released?.catch(() => {}); // If the connection closed, that released it too.
      },
    };
    const work: Work = new Work(fact, listener, start);
    if (start.running) work.admit({});
    this.works.set(work.id, work);
    this.#beganAt.set(work, performance.now());
    if (this.#connection.rpc) void this.#ask(this.#connection.rpc, work);
    this.#connection.demand();
    return work;
  }

  /** End a model request. Resolves to undefined if no sidecar says what should become of it. */
  async finish(work: Work, outcome: Reply): Promise<Verdict | undefined> {
    const verdict = this.#connection.rpc?.call("_host.finish", { id: work.id, outcome });
    work.end();
    return within(
      this.#plan?.verdictMs[outcome.error === undefined ? "success" : "error"],
      verdict,
    );
  }

  /** Resolves once the grants that follow from the latest release have come, or after 5 ms. */
  async handedOver(): Promise<void> {
    const anyWaiting = [...this.works.values()].some((work) => work.state === "waiting");
    if (anyWaiting) await within(5, this.#released);
  }

  /** What the TUI shows. Looking is no reason to start a sidecar, so this does not. */
  async panel(root: string | undefined): Promise<Content> {
    const { rpc } = this.#connection;
    const isUsable = !(this.#verdict instanceof Refusal) && !this.#connection.hadOutage;
    if (rpc && isUsable) return rpc.call("_host.panel", { root });
    const status = isUsable ? "permits idle" : "permits not working";
    const line = this.lines[root ?? ""] ?? this.lines[EVERY_SESSION] ?? "";
    return { status, groups: [], line, againMs: null };
  }

  /** Starts a sidecar if there is none. Undefined if none answers in time. */
  query<M extends "_host.base" | "_host.align" | "_host.menu" | "_host.choose">(
    method: M,
    params: Wire["params"][M],
  ): Promise<Wire["answers"][M] | undefined> {
    const connected = Promise.resolve(this.#connection.rpc ?? this.#await());
    return within(
      this.#plan?.queryMs,
      connected.then((rpc) => rpc?.call(method, params)),
    );
  }

  /** The variable that lets a process started under `works` use their permits. */
  environment(works: (Work | undefined)[]): Record<string, string> {
    const ids = works.flatMap((work) => work?.id ?? []);
    return { [LEASE_VARIABLE]: [...this.#ancestors, ...ids].join(",") };
  }

  /** Close the connection if there is no work. Another is made when one is next needed. */
  rest(): void {
    if (this.works.size === 0) this.#connection.rpc?.close("not needed");
  }

  get #inForce(): Options | undefined {
    return this.#verdict === "last valid kept" ? this.#lastValid : this.#options;
  }

  #await(): Promise<Rpc | undefined> {
    this.#awaited ??= Promise.withResolvers();
    const { promise } = this.#awaited;
    this.#connection.demand();
    return promise;
  }

  #stopAwaiting(rpc?: Rpc): void {
    this.#awaited?.resolve(rpc);
    this.#awaited = undefined;
  }

  async #attach(rpc: Rpc): Promise<void> {
    const options = this.#options;
    try {
      await this.#greeter.greet(rpc, this.#inForce?.sidecar?.command);
      this.#plan = await rpc.call("_host.attach", {
        project: this.#project,
        ancestors: this.#ancestors,
        pid: process.pid,
        path: process.env.PATH,
        options,
        lastValid: this.#lastValid,
        // The sidecar may have been started with another environment.
        sharedUrl: process.env.OPENCODE_PERMITS_SHARED_URL || undefined,
      });
      if (this.#plan.accepted) this.#lastValid = options;
      this.#verdict = this.#plan.accepted ? "valid" : "last valid kept";
      this.#connection.reschedule();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.#verdict = error;
    }
    if (options !== this.#options) await this.#attach(rpc);
  }

  #resend(rpc: Rpc): void {
    this.#warnedOfOutage = this.#toldOfStart = false;
    this.#startOver();
    const works = [...this.works.values()];
    // Holders go first, or a waiter could be granted a permit that is in use.
    for (const state of ["running", "waiting"]) {
      for (const work of works) if (work.state === state) void this.#ask(rpc, work);
    }
    this.#stopAwaiting(rpc);
  }

  async #ask(rpc: Rpc, work: Work): Promise<void> {
    const { id, ticket, state } = work;
    const held = state === "running";
    const askedAt = performance.now();
    // An answer is out of date if the work has since ended, or was let run during an outage.
    const current = () => work.state === state;
    try {
      if (this.#verdict instanceof Refusal) throw this.#verdict;
      const waitedMs = askedAt - (this.#beganAt.get(work) ?? askedAt);
      const fact = this.#told(work);
      const admission = await rpc.call("_host.begin", { id, ticket, held, fact, waitedMs });
      if (work.state === "waiting" && this.#mayHaveLapsed(askedAt)) {
        const { lost } = await rpc.call("lease.renew", { ids: [id] });
        if (lost.length > 0 && current()) return this.#ask(rpc, work);
      }
      work.admit(admission);
    } catch (error) {
      if (error instanceof Refusal && current()) work.end(error.message);
    }
  }

  /** If this process was frozen, a grant may have lain unread until its TTL passed. */
  #mayHaveLapsed(askedAt: number): boolean {
    const oldestPossible = Math.max(askedAt, this.#connection.confirmedAt);
    return performance.now() - oldestPossible > (this.#plan?.ttlMs ?? 0) / 2;
  }

  async #renew(rpc: Rpc): Promise<void> {
    const { lost } = await rpc.call("lease.renew", { ids: [...this.works.keys()] });
    // A waiter is left alone, because the answer that says what became of it is on its way.
    for (const id of lost) {
      const work = this.works.get(String(id));
      if (work?.state === "running") void this.#ask(rpc, work);
    }
  }

  #tellChange(work: Work): void {
    this.#connection.rpc?.notify("_host.update", { id: work.id, fact: this.#told(work) });
  }

  #told(work: Work): Fact {
    const { fact } = work;
    if (fact.kind !== "call") return fact;
    const plan = this.#plan;
    if (!plan?.commands) return { ...fact, command: null, workdir: null, suffix: null };
    return { ...fact, command: fact.command?.slice(0, plan.longestCommand) };
  }

  #hear({ method, params }: Notification): void {
    if (method === "_host.notice") this.onNotice(params);
    if (method === "_host.note") this.onNote(params);
    if (method === "_host.waiting") this.#show(params.lines);
    if (method === "_host.changed") this.onChange();
    // A warning or a note is how we hear that a command has been paused.
    if (method === "_host.note" || (method === "_host.notice" && params.warning)) this.onChange();
    if (method === "_lease.revoked") this.works.get(params.id)?.end(params.message);
  }

  #show(lines: Record<string, string>): void {
    if (JSON.stringify(lines) === JSON.stringify(this.lines)) return;
    this.lines = lines;
    this.onChange();
  }

  /** A sidecar has come or gone, and nothing that was said before holds. */
  #startOver(): void {
    this.lines = {};
    this.onChange();
  }

  #showStart(message: string): void {
    if (!this.#toldOfStart) this.onNotice({ message, warning: false });
    this.#toldOfStart = true;
    // A TUI that is itself still starting misses the notice, and a turn may have no work in line yet.
    this.#show({ [EVERY_SESSION]: message });
  }

  #unavailable(why: string): void {
    this.#show({});
    this.#stopAwaiting();
    const allow = mayGoWithout(this.#inForce);
    for (const work of this.works.values()) {
      if (work.state !== "waiting") continue;
      if (!allow) {
        work.end(why);
        continue;
      }
      if (!this.#warnedOfOutage) {
        this.onNotice({ message: `running without limits: ${why}`, warning: true });
      }
      this.#warnedOfOutage = true;
      work.admit({});
      // A stalled sidecar still takes this work for a waiter. It is withdrawn and sent again as a
      // holder, so that it is counted when the sidecar wakes.
      const { rpc } = this.#connection;
      rpc?.notify("lease.release", { id: work.id });
      if (rpc) void this.#ask(rpc, work);
    }
  }
}

/** Undefined if `answer` fails or is late. */
function within<T>(ms: number | undefined, answer: Promise<T> | undefined): Promise<T | undefined> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, ms, undefined);
    void Promise.resolve(answer)
      .then(resolve, () => resolve(undefined))
      .finally(() => clearTimeout(timer));
  });
}
