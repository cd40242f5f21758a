// Has v1 try a refused request again, where the sidecar says so.
//
// v1 has no hook for retries. It goes by the failure that it sees, so the refusal is shown to it as
// a 429 with the provider's own words. The next attempt then waits for its permit in `chat.headers`,
// outside the host's timeouts.

import { setTimeout as sleep } from "node:timers/promises";
import type { ModelRequest } from "../request.ts";
import { AT_ONCE, apiError } from "./errors.ts";

export async function sendForVerdict(
  request: ModelRequest,
  send: () => Promise<Response>,
  signal: AbortSignal | undefined,
): Promise<Response> {
  const response = await request.send(send);
  if (response.ok) return withVerdictMidStream(request, response);

  const body = await response.arrayBuffer();
  const verdict = await unlessAborted(request.finish(), signal);
  if (verdict?.resendInMs) {
    await sleep(verdict.resendInMs, undefined, { signal });
    const next = await request.again();
    return next ? sendForVerdict(next, send, signal) : send();
  }
  if (!verdict?.retry && !verdict?.retryLater) return new Response(body, response);
  const headers = { ...Object.fromEntries(response.headers), ...(verdict.retry && AT_ONCE) };
  return new Response(body, { status: 429, statusText: response.statusText, headers });
}

/** Holds back the chunk that has an error in it until the sidecar has judged that error. */
function withVerdictMidStream(request: ModelRequest, response: Response): Response {
  const judge = async () => {
    const { error } = request;
    const verdict = error === undefined ? undefined : await request.finish();
    if (!verdict?.retry && !verdict?.retryLater) return;
    const responseHeaders = verdict.retry ? AT_ONCE : {};
    throw apiError(error ?? "", { statusCode: 429, isRetryable: true, responseHeaders });
  };
  const judged = new TransformStream<Uint8Array, Uint8Array>({
    transform: async (chunk, stream) => {
      await judge();
      stream.enqueue(chunk);
    },
    flush: judge,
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
