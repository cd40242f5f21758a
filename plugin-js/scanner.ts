// Picks the token counts and any error out of a model's response as it streams past.
//
// A frame is read by its structure, because other parts of it can have the same keys. OpenAI
// Responses echoes the tools' schemas, and a tool call's input can be an object of any shape.

import { BedrockFrames } from "./bedrock.ts";
import type { Reply } from "./sidecar/wire.ts";

type Part = { error?: unknown; usage?: unknown } | null | undefined;
type Frame = NonNullable<Part> & {
  type?: unknown;
  response?: Part; // OpenAI Responses
  message?: Part; // Anthropic
  delta?: Part; // Cohere
  x_groq?: Part;
  usageMetadata?: unknown; // Gemini
  base_resp?: { status_code?: unknown }; // MiniMax
  choices?: Part[]; // Moonshot's usage, and OpenRouter's errors
  // An error on a WebSocket has what a refusal over HTTP would have had.
  status?: unknown;
  status_code?: unknown;
  headers?: object;
  // Codex says in a frame what it says over HTTP in headers.
  rate_limits?: Record<string, object | null>;
  credits?: object;
};

// Nearly every frame is only a piece of the answer, and this spares parsing it.
const WORTH_PARSING =
  /(_tokens|Tokens|TokenCount)"|"error"(?!\s*:\s*null)|"status_code"\s*:\s*[1-9]|"rate_limits"/;
// In OpenAI's two protocols and Anthropic's. Within an answer's text, the quotes would be escaped.
const CALLS_A_TOOL = /"tool_calls"\s*:\s*\[\s*\{|"type"\s*:\s*"(function_call|tool_use)"/;
const COUNT_NAME = /^\w{1,40}(_tokens|Tokens|TokenCount)$/;
const COUNT_BOUND = 1e9;
export const ERROR_BOUND = 4000;
// Only these cross the socket, since other headers can hold cookies and the names of accounts.
const TELLS_OF_QUOTAS =
  /^(date|retry-after(-ms)?|((x|anthropic)-rate-?limit|x-codex-(primary|secondary|credits-has))-[\w-]{1,60})$/;
const HEADER_BOUND = 64;
const VALUE_BOUND = 100;

export class Scanner {
  /** Replaced by another object whenever a frame adds to them. */
  headers: Record<string, string> = {};
  readonly #ok: boolean;
  #status: number | undefined;
  readonly #decoder: { decode(chunk: Uint8Array, options: { stream: true }): string };
  readonly #usage: Record<string, number> = {};
  #error: string | undefined;
  /** Whether the body is JSON and not a stream of events. The first character shows which. */
  #plain: boolean | undefined;
  #unread = "";
  #inErrorEvent = false;
  #callsTools: true | undefined;

  /** Unless the response's status was `ok`, its whole body is the error. A WebSocket has none. */
  constructor({ ok, status, headers } = new Response()) {
    this.#ok = ok;
    if (!ok) [this.#status, this.#error] = [status, ""];
    const isBedrock = ok && headers.get("content-type")?.includes("amazon.eventstream");
    this.#decoder = isBedrock ? new BedrockFrames() : new TextDecoder();
    this.#addHeaders([...headers]);
  }

  get error(): string | undefined {
    return this.#error?.slice(0, ERROR_BOUND);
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

  /** Reads a frame of a WebSocket. */
  receive(frame: string): void {
    this.#readJson(frame);
  }

  /** Call when the body has ended, however it did. */
  end(): Reply {
    // A plain body is one value, which may span lines, or else it has a value on each line.
    if (!this.#readJson(this.#unread)) {
      for (const line of this.#unread.split("\n")) this.#readLine(line);
    }
    this.#unread = "";
    const reply = { usage: this.#usage, callsTools: this.#callsTools, error: this.error };
    if (reply.error === undefined) return reply;
    return { ...reply, status: this.#status, headers: this.headers };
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
    if (CALLS_A_TOOL.test(text)) this.#callsTools = true;
    const parsed = WORTH_PARSING.test(text) ? parse(text) : undefined;
    for (const frame of [parsed].flat()) if (frame) this.#readFrame(frame);
    return parsed !== undefined;
  }

  #readFrame(frame: Frame): void {
    const { type, response, message, delta, x_groq, choices, usageMetadata, base_resp } = frame;
    this.#count(usageMetadata);
    if (base_resp?.status_code) this.#error = JSON.stringify({ base_resp });
    if (type === "error") this.#readError(frame);
    if (type === "codex.rate_limits") this.#readWindows(frame);
    for (const part of [frame, response, message, delta, x_groq, choices?.[0]]) {
      // The rest of the frame is left out, since it could push the error past the bound.
      if (part?.error) this.#error = JSON.stringify({ error: part.error });
      this.#count(part?.usage);
    }
  }

  #readError({ headers, ...frame }: Frame): void {
    this.#error = JSON.stringify(frame);
    const status = String(frame.status ?? frame.status_code);
    if (/^[45]\d\d$/.test(status)) this.#status = Number(status);
    this.#addHeaders(Object.entries(headers ?? {}));
  }

  #readWindows({ rate_limits, credits }: Frame): void {
    for (const [part, fields] of Object.entries({ ...rate_limits, credits })) {
      const header = (field: string) => `x-codex-${part}-${field.replaceAll("_", "-")}`;
      this.#addHeaders(Object.entries(fields ?? {}).map(([name, value]) => [header(name), value]));
    }
  }

  #addHeaders(headers: [string, unknown][]): void {
    const telling = headers
      .map(([name, value]) => [name.toLowerCase(), String(value)] as const)
      .filter(([name, value]) => TELLS_OF_QUOTAS.test(name) && value.length <= VALUE_BOUND);
    const all = [...Object.entries(this.headers), ...telling];
    this.headers = Object.fromEntries(all.slice(-HEADER_BOUND));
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
