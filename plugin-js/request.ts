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

// Other frames of a WebSocket, such as one that tells of limits, come before a refusal too.
const PART_OF_AN_ANSWER = /"type"\s*:\s*"response\./;

export class ModelRequest {
  readonly purpose: string;
  work: Work;
  /** How it left the host, once it has. */
  transport: "http" | "websocket" | undefined;
  /** Whether an HTTP response has come, whose body will tell us when the request ends. */
  answered = false;
  /** Whether v2 may still deliver events from before it began, which are not about it. */
  behindBacklog = false;
  /** Whether v1 has begun a tool call of its answer. */
  hasCalled = false;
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

  /** Reads a frame of a WebSocket. */
  receive(frame: string): void {
    this.#scanner ??= new Scanner();
    this.#scanner.receive(frame);
    const { responding } = this.work.fact as RequestFact;
    if (responding || PART_OF_AN_ANSWER.test(frame)) this.#responding(this.#scanner);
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
          this.#responding(scanner);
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
   * `unseen` is the host's account of a failure, for when no response or frame has shown one.
   */
  finish(unseen: Reply = {}): Promise<Verdict | undefined> {
    clearTimeout(this.#silence);
    this.#verdict ??= this.#owner.finish(this.work, this.#reply(unseen));
    return this.#verdict;
  }

  /** If an error has shown, ends the request and resolves to the sidecar's verdict on it. */
  judged(): Promise<Verdict | undefined> | undefined {
    return this.error === undefined ? undefined : this.finish();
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

  /** Tells the sidecar that the provider has begun to answer, and of any headers that are new. */
  #responding({ error, headers }: Scanner): void {
    const told = (this.work.fact as RequestFact).headers === headers;
    if (error === undefined && !told) this.work.update({ responding: true, headers });
  }

  #reply(unseen: Reply): Reply {
    const seen = this.#scanner?.end();
    if (seen && (this.answered || seen.error !== undefined)) return seen;
    return { ...seen, ...unseen };
  }
}
