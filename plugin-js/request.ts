// One attempt at a model request: waits for its permit, and holds it while the response streams.

import type { Project } from "./project.ts";
import type { Link } from "./sidecar/link.ts";
import type { Request as RequestFact } from "./sidecar/wire.ts";
import type { Work } from "./sidecar/work.ts";

// Quotes inside the model's own text are escaped, so neither pattern can match there.
const COUNT = /"(\w{1,40}_tokens)"\s*:\s*(\d{1,9})/g;
const ERROR = /"error"\s*:\s*[{"]/;

type Known = Pick<RequestFact, "purpose" | "provider" | "model" | "baseUrl">;
type Measured = Pick<RequestFact, "text" | "tools" | "maxOutput" | "prefix">;

export class ModelRequest {
  readonly purpose: string;
  /** Waits for a permit for the same request, which a host may send again with no hook. */
  readonly again: () => Promise<ModelRequest | undefined>;
  work: Work;
  /** How it left the host, once it has. */
  transport: "http" | "websocket" | undefined;
  answered = false;
  readonly #link: Link;
  readonly #usage: Record<string, number> = {};
  #error: string | undefined;
  #verdict: Promise<boolean> | undefined;
  #silence: ReturnType<typeof setTimeout> | undefined;
  #givenUp = false;

  /** Resolves when the request may be sent; to undefined if no option concerns it. */
  static async admit(
    project: Project,
    id: string,
    known: Known,
    measure: () => Measured,
  ): Promise<ModelRequest | undefined> {
    const since = Date.now();
    const { link } = project;
    await link.ready();
    const session = project.session(id);
    // A session makes one attempt at a time for each purpose, but for text generated on the side.
    session.requests = session.requests.filter((earlier) => {
      if (earlier.purpose === known.purpose && known.purpose !== "generate") void earlier.finish();
      return earlier.purpose !== known.purpose || earlier.work.state !== "ended";
    });

    const { models, subagents, precache } = link.plan;
    const limited = [known.provider, `${known.provider}/${known.model}`].some((key) =>
      models.includes(key),
    );
    const needsSlot = subagents && (await project.lineage(id)).length > 1;
    if (!limited && !needsSlot && !precache) return undefined;

    const measured = measure();
    const work = await project.begin(id, since, { kind: "request", ...known, ...measured });
    const request = new ModelRequest(project, id, known, measured, work);
    session.requests.push(request);
    const { silenceMs } = await work.admitted;
    if (silenceMs) request.#silence = setTimeout(() => request.#giveUp(), silenceMs).unref();
    return request;
  }

  private constructor(project: Project, id: string, known: Known, measured: Measured, work: Work) {
    this.#link = project.link;
    this.work = work;
    this.purpose = known.purpose;
    this.again = () => ModelRequest.admit(project, id, known, () => measured);
  }

  /** For a caller that makes the request itself, and so hears of every failure. */
  async send(fetch: () => Promise<Response>): Promise<Response> {
    this.transport = "http";
    clearTimeout(this.#silence);
    try {
      return this.watch(await fetch());
    } catch (error) {
      void this.finish();
      throw error;
    }
  }

  /** The provider has begun to answer. */
  responding(): void {
    if (!(this.work.fact as RequestFact).responding) this.work.update({ responding: true });
  }

  /** The same response. However its body ends, the permit is released. */
  watch(response: Response): Response {
    this.answered = true;
    clearTimeout(this.#silence);
    if (this.#givenUp) this.work = this.#link.begin(this.work.fact, { running: true });
    this.#givenUp = false;
    if (!response.ok) this.#error = "";
    const reader = response.body?.getReader();
    if (!reader) {
      void this.finish();
      return response;
    }
    const scan = this.#scanner(response.ok);
    const body = new ReadableStream({
      pull: async (stream) => {
        try {
          const { done, value } = await reader.read();
          scan(value);
          if (!done) return stream.enqueue(value);
          void this.finish();
          stream.close();
        } catch (error) {
          void this.finish();
          throw error;
        }
      },
      // The server is told first, so that it has room by the time the next request comes.
      cancel: (reason) => reader.cancel(reason).finally(() => void this.finish()),
    });
    return new Response(body, response);
  }

  /** Resolves to whether the sidecar wants the request tried again at once. */
  finish(): Promise<boolean> {
    clearTimeout(this.#silence);
    const outcome = { usage: this.#usage, error: this.#error?.slice(0, 1000) };
    this.#verdict ??= this.#link.finish(this.work, outcome);
    return this.#verdict;
  }

  #giveUp(): void {
    this.#givenUp = true;
    this.work.end();
  }

  #scanner(ok: boolean): (chunk: Uint8Array | undefined) => void {
    const decoder = new TextDecoder();
    let unread = "";
    let announced = false;
    return (chunk) => {
      if (ok) this.responding();
      const lines = (unread + decoder.decode(chunk, { stream: true })).split("\n");
      unread = (chunk && lines.pop()) || "";
      for (const line of lines) {
        for (const [, name = "", count] of line.matchAll(COUNT)) {
          this.#usage[name] = Math.max(this.#usage[name] ?? 0, Number(count));
        }
        if (!ok) this.#error = (this.#error + line).slice(0, 1000);
        else if (announced || ERROR.test(line)) this.#error = line;
        announced = /^event: ?error/.test(line);
      }
    };
  }
}
