// Has v1 try a refused request again, where the sidecar says so.
//
// v1 has no hook for retries. It goes by the failure that it sees, so the refusal is shown to it as
// a 429 with the provider's own words. The next attempt then waits for its permit in `chat.headers`,
// outside the host's timeouts.

import { setTimeout as sleep } from "node:timers/promises";
import { followedBy, noted } from "../note.ts";
import type { ModelRequest } from "../request.ts";
import { AT_ONCE, apiError } from "./errors.ts";

type Resend = (afterMs: number) => Promise<Response>;

// A tool call that v1 has been given reaches our hook within this time.
const CALL_ARRIVES_MS = 50;

export async function sendForVerdict(
  request: ModelRequest,
  send: () => Promise<Response>,
  signal: AbortSignal | undefined,
): Promise<Response> {
  const resend: Resend = async (afterMs) => {
    await sleep(afterMs, undefined, { signal });
    const next = await request.again();
    return next ? sendForVerdict(next, send, signal) : send();
  };
  const response = noted(request, await request.send(send));
  if (response.ok) return withVerdictMidStream(request, response, resend);

  const body = await unlessAborted(response.arrayBuffer(), signal);
  const verdict = await unlessAborted(request.finish(), signal);
  if (verdict?.resendInMs != null) return resend(verdict.resendInMs);
  if (!verdict?.retry && !verdict?.retryLater) return new Response(body, response);
  const headers = { ...Object.fromEntries(response.headers), ...(verdict.retry && AT_ONCE) };
  return new Response(body, { status: 429, statusText: response.statusText, headers });
}

/** Keeps an error in the stream from v1, if the request is to be sent again. */
function withVerdictMidStream(request: ModelRequest, response: Response, resend: Resend): Response {
  /** Whether it has ended the stream. */
  async function takeOver(stream: TransformStreamDefaultController<Uint8Array>): Promise<boolean> {
    const { retry, retryLater, resendInMs, note } = (await request.judged()) ?? {};
    if (!retry && !retryLater && resendInMs == null) return false;
    await sleep(CALL_ARRIVES_MS);
    // A retry would make the answer's calls a second time. If the answer only ends, v1 waits for
    // their results and goes on to the next step.
    if (request.hasCalled) return true;
    if (resendInMs == null) {
      const details = { statusCode: 429, isRetryable: true, responseHeaders: retry ? AT_ONCE : {} };
      const { error = "" } = request;
      throw apiError(note ? followedBy(error, note) : error, details);
    }
    const next = await resend(resendInMs);
    if (!next.ok) {
      const details = { statusCode: next.status, isRetryable: false, responseHeaders: {} };
      throw apiError(await next.text(), details);
    }
    // What came before the error may lack the blank line that ends an event.
    const hasEvents = next.headers.get("content-type")?.includes("event-stream");
    if (hasEvents) stream.enqueue(Buffer.from("\n\n"));
    for await (const chunk of next.body ?? []) stream.enqueue(chunk);
    return true;
  }
  const judged = new TransformStream<Uint8Array, Uint8Array>({
    transform: async (chunk, stream) => {
      if (await takeOver(stream)) stream.terminate();
      else stream.enqueue(chunk);
    },
    flush: async (stream) => void (await takeOver(stream)),
  });
  return new Response(response.body?.pipeThrough(judged), response);
}

function unlessAborted<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal?.reason);
    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);
    promise.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
  });
}
