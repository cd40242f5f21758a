// Picks the token counts and any error out of a model's response as it streams past.
//
// A frame is read by its structure, because other parts of it can have the same keys. OpenAI
// Responses echoes the tools' schemas, and a tool call's input can be an object of any shape.

import type { Reply } from "./sidecar/wire.ts";

type Part = { error?: unknown; usage?: unknown } | null | undefined;
type Frame = NonNullable<Part> & {
  type?: unknown;
  response?: Part; // OpenAI Responses
  message?: Part; // Anthropic
  delta?: Part; // Cohere
  x_groq?: Part;
  choices?: Part[]; // Moonshot's usage, and OpenRouter's errors
};

// Nearly every frame is only a piece of the answer, and this spares parsing it.
const WORTH_PARSING = /_tokens"|"error"(?!\s*:\s*null)/;
const COUNT_NAME = /^\w{1,40}_tokens$/;
const COUNT_BOUND = 1e9;
const ERROR_BOUND = 1000;

export class Scanner {
  readonly #ok: boolean;
  readonly #decoder = new TextDecoder();
  readonly #usage: Record<string, number> = {};
  #error: string | undefined;
  /** Whether the body is JSON and not a stream of events. Its first character tells. */
  #plain: boolean | undefined;
  #unread = "";
  #inErrorEvent = false;

  /** Unless the response's status was `ok`, its whole body is the error. */
  constructor(ok: boolean) {
    this.#ok = ok;
    if (!ok) this.#error = "";
  }

  read(chunk: Uint8Array): void {
    const text = this.#decoder.decode(chunk, { stream: true });
    if (!this.#ok) {
      this.#error = (this.#error + text).slice(0, ERROR_BOUND);
      return;
    }
    if (this.#plain === undefined && text.trim()) this.#plain = /^\s*[{[]/.test(text);
    const lines = this.#plain ? [text] : text.split("\n");
    lines[0] = this.#unread + lines[0];
    this.#unread = lines.pop() ?? "";
    for (const line of lines) this.#readLine(line);
  }

  /** Call when the body has ended, however it did. */
  end(): Reply {
    // A plain body is one value, which may span lines, or else it has a value on each line.
    if (!this.#readJson(this.#unread)) {
      for (const line of this.#unread.split("\n")) this.#readLine(line);
    }
    this.#unread = "";
    return { usage: this.#usage, error: this.#error?.slice(0, ERROR_BOUND) };
  }

  #readLine(line: string): void {
    const [, field, value = ""] = /^(data|event|error):(.*)/s.exec(line) ?? [];
    if (field === "event" || !line.trim()) this.#inErrorEvent = value.trim() === "error";
    else if (field === "error" || (field && this.#inErrorEvent)) this.#error = value.trim();
    // A line with no field can be the bare JSON with which a server gave up mid-stream.
    else this.#readJson(field ? value : line);
  }

  /** False if `text` is not worth parsing, or is not JSON. */
  #readJson(text: string): boolean {
    const parsed = WORTH_PARSING.test(text) ? parse(text) : undefined;
    for (const frame of [parsed].flat()) if (frame) this.#readFrame(frame);
    return parsed !== undefined;
  }

  #readFrame(frame: Frame): void {
    const { type, response, message, delta, x_groq, choices } = frame;
    if (type === "error") this.#error = JSON.stringify(frame);
    for (const part of [frame, response, message, delta, x_groq, choices?.[0]]) {
      // The rest of the frame is left out, since it could push the error past the bound.
      if (part?.error) this.#error = JSON.stringify({ error: part.error });
      this.#count(part?.usage);
    }
  }

  #count(usage: unknown): void {
    if (typeof usage !== "object" || !usage) return;
    for (const [name, value] of Object.entries(usage)) {
      if (!Number.isInteger(value)) this.#count(value);
      else if (COUNT_NAME.test(name) && value < COUNT_BOUND) {
        this.#usage[name] = Math.max(this.#usage[name] ?? 0, value);
      }
    }
  }
}

function parse(text: string): Frame | Frame[] | undefined {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
