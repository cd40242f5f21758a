// Counts what a prompt is made of, so that the sidecar can weigh it without reading it.

import type { TextSize } from "./sidecar/wire.ts";

type Size = Required<TextSize>;

const MEDIA_TYPES = new Set(["media", "file", "image"]);
// These keys hold bookkeeping and signatures, which the model does not read.
const UNREAD_KEYS = new Set(["metadata", "providerMetadata", "native", "cache"]);

/** Measures every string in `values`, however deep. An attachment counts as one, not as text. */
export function measure(...values: unknown[]): Size {
  const size = {
    words: 0,
    letters: 0,
    capitals: 0,
    digits: 0,
    symbols: 0,
    gaps: 0,
    wide: 0,
    media: 0,
  };
  for (const value of values) visit(value, size);
  return size;
}

function visit(value: unknown, size: Size): void {
  if (typeof value === "string") count(value, size);
  else if (Array.isArray(value)) for (const item of value) visit(item, size);
  else if (value && typeof value === "object") {
    if ("type" in value && MEDIA_TYPES.has(value.type as string) && isAttachment(value))
      size.media++;
    else
      for (const [key, item] of Object.entries(value)) if (!UNREAD_KEYS.has(key)) visit(item, size);
  }
}

/** The `type` alone does not tell, since a tool's input or result can have a `type` of "file". */
function isAttachment(part: object): boolean {
  return "media" in part || "mime" in part || "mediaType" in part;
}

function count(text: string, size: Size): void {
  let before = "other";
  let spaces = 0;
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    const kind = kindOf(code);
    if (kind === "space") {
      spaces += code === 32 ? 1 : 2;
    } else {
      if (spaces > 1 || (spaces === 1 && kind === "digit")) size.gaps++;
      spaces = 0;
    }
    if (kind === "small" || kind === "capital") {
      size.letters++;
      if (kind === "capital") size.capitals++;
      if (before !== "capital" && (before !== "small" || kind === "capital")) size.words++;
    } else if (kind === "digit") size.digits++;
    else if (kind === "symbol") size.symbols++;
    // Each half of a surrogate pair is two bytes of its four.
    else if (kind === "wide") size.wide += code < 0x800 || (code & 0xf800) === 0xd800 ? 2 : 3;
    before = kind;
  }
}

function kindOf(code: number) {
  if (code >= 97 && code <= 122) return "small";
  if (code <= 32) return "space";
  if (code >= 65 && code <= 90) return "capital";
  if (code >= 48 && code <= 57) return "digit";
  return code < 128 ? "symbol" : "wide";
}
