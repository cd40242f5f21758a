// One attempt at a model request: waits for its permit, and holds it while the response streams.

import type { Project } from "./project.ts";
import { Scanner } from "./scanner.ts";
import type { Reply, Request as RequestFact, Verdict } from "./sidecar/wire.ts";
import type { Work } from "./sidecar/work.ts";

type Known = Pick<RequestFact, "purpose" | "provider" | "model" | "baseUrl">;
/** What takes time to find out, and so is found out only if some option concerns the request. */
type Details = Pick<
  RequestFact,
  "text" | "tools" | "maxOutput" | "prefix" | "servedAs" | "account" | "attempts"
>;

export class ModelRequest {
  readonly purpose: string;
  /** Admits another attempt, for when a host sends the same request again without a hook. */
  readonly again: () => Promise<ModelRequest | undefined>;
  work: Work;
  /** How it left the host, once it has. */
  transport: "http" | "websocket" | undefined;
  /** Whether an HTTP response has come, whose body will tell us when the request ends. */
  answered = false;
  /** Whether events that happened before it began may yet be heard. */
  behindBacklog = false;
  readonly #project: Project;
  #scanner: Scanner | undefined;
  #verdict: Promise<Verdict | undefined> | undefined;
  #silence: ReturnType<typeof setTimeout> | undefined;
  #givenUp = false;

  /**
   * Resolves when the request may be sent. The result is undefined if no option concerns it.
   * If `over` resolves before a response has come, the host has given the request up.
   */
  static async admit(
    project: Project,
    id: string,
    known: Known,
    findDetails: () => Details | Promise<Details>,
    over?: Promise<void>,
  ): Promise<ModelRequest | undefined> {
    const since = project.now();
    const { link } = project;
    await link.ready();
    const session = project.session(id);
    // A session makes one attempt at a time for each purpose, so a new attempt proves that the
    // earlier one is over. Only "generate" requests can run side by side.
    session.requests = session.requests.filter((earlier) => {
      if (earlier.purpose === known.purpose && known.purpose !== "generate") void earlier.finish();
      return earlier.purpose !== known.purpose || earlier.work.state !== "ended";
    });

    const { models, subagents, precache } = link.plan;
    const hasPools = ["*", known.provider, `${known.provider}/${known.model}`].some((key) =>
      models.includes(key),
    );
    const needsSlot = subagents && (await project.lineage(id)).length > 1;
    if (!hasPools && !needsSlot && !precache) return undefined;

    const details = await findDetails();
    const work = await project.begin(id, since, { kind: "request", ...known, ...details });
    const request = new ModelRequest(project, id, known, details, work);
    // Looked up again, because a session with no work may be forgotten during the awaits above.
    project.session(id).requests.push(request);
    void over?.then(() => request.giveUp());
    await request.#admitted();
    return request;
  }

  /** Follows a request that another version of the shim began, and knows as `earlier`. */
  static inherit(project: Project, work: Work, earlier?: ModelRequest): ModelRequest {
    const { purpose, provider, model, baseUrl, text, tools, maxOutput, prefix, servedAs, account } =
      work.fact as RequestFact;
    const details = { text, tools, maxOutput, prefix, servedAs, account };
    const id = work.session ?? "";
    const known = { purpose, provider, model, baseUrl };
    const request = new ModelRequest(project, id, known, details, work);
    request.transport = earlier?.transport;
    request.answered = earlier?.answered ?? false;
    project.session(id).requests.push(request);
    request.#admitted().catch(() => {}); // The other version's hook tells the host.
    return request;
  }

  private constructor(project: Project, id: string, known: Known, details: Details, work: Work) {
    this.#project = project;
    this.work = work;
    this.purpose = known.purpose;
    this.again = () => ModelRequest.admit(project, id, known, () => details);
  }

  /** The error that its response has shown so far, if any. */
  get error(): string | undefined {
    return this.#scanner?.error;
  }

  /** Tells the sidecar that the request is leaving, from when it counts against quotas. */
  sent(transport: "http" | "websocket"): void {
    this.transport = transport;
    if (!(this.work.fact as RequestFact).sent) this.work.update({ sent: true });
  }

  /** Sends the request. Every failure is seen here, so the silence timer is not needed. */
  async send(fetch: () => Promise<Response>): Promise<Response> {
    this.sent("http");
    clearTimeout(this.#silence);
    try {
      return this.watch(await fetch());
    } catch (error) {
      void this.finish();
      throw error;
    }
  }

  /** Holds the permit until a response comes or `over` resolves, however long that takes. */
  follow(over: Promise<void> | undefined): void {
    if (!over) return;
    clearTimeout(this.#silence);
    void over.then(() => this.giveUp());
  }

  /** Tells the sidecar, once, that the provider has begun to answer. */
  responding(): void {
    if ((this.work.fact as RequestFact).responding) return;
    this.work.update({ responding: true, headers: this.#scanner?.headers });
  }

  /** Returns a copy of the response that releases the permit however its body ends. */
  watch(response: Response): Response {
    this.answered = true;
    clearTimeout(this.#silence);
    if (this.#givenUp) this.work = this.#project.resume(this.work);
    this.#givenUp = false;
    const scanner = new Scanner(response);
    this.#scanner = scanner;
    const reader = response.body?.getReader();
    if (!reader) {
      void this.finish();
      return response;
    }
    const body = new ReadableStream({
      pull: async (stream) => {
        try {
          const { done, value } = await reader.read();
          if (value) scanner.read(value);
          if (scanner.error === undefined) this.responding();
          if (!done) return stream.enqueue(value);
          void this.finish();
          stream.close();
        } catch (error) {
          void this.finish();
          throw error;
        }
      },
      // Hang up before releasing, so that the provider has room when the next request comes.
      cancel: (reason) => reader.cancel(reason).finally(() => void this.finish()),
    });
    return new Response(body, response);
  }

  /**
   * Releases the permit, and resolves to whether the sidecar wants the request tried again.
   * `unseen` is the host's account of a failure, for a request that had no response to watch.
   */
  finish(unseen: Reply = {}): Promise<Verdict | undefined> {
    clearTimeout(this.#silence);
    this.#verdict ??= this.#project.link.finish(this.work, this.#scanner?.end() ?? unseen);
    return this.#verdict;
  }

  async #admitted(): Promise<void> {
    const { silenceMs } = await this.work.admitted;
    if (silenceMs) this.#silence = setTimeout(() => this.giveUp(), silenceMs).unref();
  }

  /** Takes a request that has had no response for failed. If one does come, it counts again. */
  giveUp(): void {
    if (this.answered || this.work.state === "ended") return;
    clearTimeout(this.#silence);
    this.#givenUp = true;
    this.work.end();
  }
}
