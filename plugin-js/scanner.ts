// Picks the token counts and any error out of a model's response as it streams past.

import type { Reply } from "./sidecar/wire.ts";

// Quotes inside the model's own text are escaped, so neither pattern can match there.
const COUNT = /"(\w{1,40}_tokens)"\s*:\s*(\d{1,9})/g;
const ERROR = /"error"\s*:\s*[{"]/;
const ERROR_BOUND = 1000;

export class Scanner {
  readonly #ok: boolean;
  readonly #decoder = new TextDecoder();
  readonly #usage: Record<string, number> = {};
  #error: string | undefined;
  #partialLine = "";
  #afterErrorEvent = false;

  /** Unless the response's status was `ok`, its whole body is the error. */
  constructor(ok: boolean) {
    this.#ok = ok;
    if (!ok) this.#error = "";
  }

  get reply(): Reply {
    return { usage: this.#usage, error: this.#error };
  }

  /** `chunk` is undefined at the end of the body. */
  read(chunk: Uint8Array | undefined): void {
    const lines = (this.#partialLine + this.#decoder.decode(chunk, { stream: true })).split("\n");
    this.#partialLine = (chunk && lines.pop()) || "";
    for (const line of lines) {
      for (const [, name = "", count] of line.matchAll(COUNT)) {
        this.#usage[name] = Math.max(this.#usage[name] ?? 0, Number(count));
      }
      if (!this.#ok) this.#error = (this.#error + line).slice(0, ERROR_BOUND);
      else if (this.#afterErrorEvent || ERROR.test(line)) this.#error = line.slice(0, ERROR_BOUND);
      this.#afterErrorEvent = /^event: ?error/.test(line);
    }
  }
}
