// One attempt at a model request: holds its permit while the response streams.

import { Scanner } from "./scanner.ts";
import type { Reply, Request as RequestFact, Verdict } from "./sidecar/wire.ts";
import type { Work } from "./sidecar/work.ts";

/** What a request needs of its project. */
interface Owner {
  again(): Promise<ModelRequest | undefined>;
  resume(ended: Work): Work;
  finish(work: Work, reply: Reply): Promise<Verdict | undefined>;
}

export class ModelRequest {
  readonly purpose: string;
  work: Work;
  /** How it left the host, once it has. */
  transport: "http" | "websocket" | undefined;
  /** Whether an HTTP response has come, whose body will tell us when the request ends. */
  answered = false;
  /** Whether v2 may still deliver events from before it began, which are not about it. */
  behindBacklog = false;
  readonly #owner: Owner;
  #scanner: Scanner | undefined;
  #verdict: Promise<Verdict | undefined> | undefined;
  #silence: ReturnType<typeof setTimeout> | undefined;
  #givenUp = false;

  constructor(work: Work, purpose: string, owner: Owner) {
    this.work = work;
    this.purpose = purpose;
    this.#owner = owner;
  }

  /** Admits another attempt, for when a host sends the same request again without a hook. */
  again(): Promise<ModelRequest | undefined> {
    return this.#owner.again();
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
    if (this.#givenUp) this.work = this.#owner.resume(this.work);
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
    this.#verdict ??= this.#owner.finish(this.work, this.#scanner?.end() ?? unseen);
    return this.#verdict;
  }

  /** Waits for the permit. The sidecar may say how long it is kept if no response begins. */
  async admitted(): Promise<void> {
    const { silenceMs } = await this.work.admitted;
    if (silenceMs) this.#silence = setTimeout(() => this.giveUp(), silenceMs).unref();
  }

  /** Ends a request that has had no response. If one comes after all, it counts again. */
  giveUp(): void {
    if (this.answered || this.work.state === "ended") return;
    clearTimeout(this.#silence);
    this.#givenUp = true;
    this.work.end();
  }
}
