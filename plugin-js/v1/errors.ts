// Errors in the form from which v1 decides whether to try a model request again, and when.

/** How many times v1 sends a request that keeps failing. */
export const ATTEMPTS = 6;
export const AT_ONCE = { "retry-after-ms": "1" };

interface Details {
  isRetryable: boolean;
  responseHeaders: Record<string, string>;
  statusCode?: number;
}

/** The AI SDK knows its own errors by these marks, and v1 takes the wait from such an error. */
export function apiError(message: string, details: Details): Error {
  return Object.assign(new Error(message), {
    [Symbol.for("vercel.ai.error")]: true,
    [Symbol.for("vercel.ai.error.AI_APICallError")]: true,
    name: "AI_APICallError",
    ...details,
  });
}

/**
 * The attempts at one step's request. Once we have refused one, we refuse the rest at once.
 *
 * v1 retries any error with "500", "429" or the like anywhere in its text, and a number, id or path
 * in ours can have that. Each retry would wait in the queue again, after a pause of up to 30 s.
 */
export class Attempts {
  #count = 0;
  #refusal: Error | undefined;

  async next(admit: () => Promise<void>): Promise<void> {
    // Releases 1.18.14 to 1.18.16 retry for ever, so they must pause, or they would spin.
    if (++this.#count > ATTEMPTS) return admit();
    if (this.#refusal) throw this.#refusal;
    try {
      await admit();
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      this.#refusal = apiError(error.message, { isRetryable: false, responseHeaders: AT_ONCE });
      throw this.#refusal;
    }
  }
}
