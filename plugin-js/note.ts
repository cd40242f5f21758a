// Adds the sidecar's note on a failure to the provider's own message.
//
// This is done in the response itself. A host makes several accounts of one failure, for the person
// and for a parent agent, and it has no hook that reaches them all.

import type { ModelRequest } from "./request.ts";

const MESSAGE = /("(?:[mM]essage|error|detail)"\s*:\s*"(?:[^"\\]|\\.)*)"/g;

export function followedBy(message: string, note: string): string {
  return `${message}${/\w$/.test(message) ? "." : ""} ${note}`.trimStart();
}

/** `text` is an error's JSON, or a part of a stream that has it. */
export function withNote(text: string, note: string): string {
  // The note is escaped to ASCII, so that it suits text in any encoding.
  const escaped = JSON.stringify(note)
    .slice(1)
    .replace(/[^ -~]/g, (wide) => `\\u${wide.charCodeAt(0).toString(16).padStart(4, "0")}`);
  return text.replace(MESSAGE, (_, message) => followedBy(message, escaped));
}

/** A copy of a watched response, in which an error is held back until the sidecar has judged it. */
export function noted(request: ModelRequest, response: Response): Response {
  if (!response.body) return response;
  const adding = response.ok ? addingMidStream(request) : addingToBody(request);
  return new Response(response.body.pipeThrough(adding), response);
}

function addingToBody(request: ModelRequest): TransformStream<Uint8Array, Uint8Array> {
  const chunks: Uint8Array[] = [];
  return new TransformStream({
    transform: (chunk) => void chunks.push(chunk),
    flush: async (stream) => {
      const body = Buffer.concat(chunks);
      const note = (await request.judged())?.note;
      if (!note) return stream.enqueue(body);
      const text = body.toString();
      const amended = withNote(text, note);
      // A host shows a body whole if it finds no message in it.
      stream.enqueue(Buffer.from(amended === text ? followedBy(text, note) : amended));
    },
  });
}

function addingMidStream(request: ModelRequest): TransformStream<Uint8Array, Uint8Array> {
  return new TransformStream({
    transform: async (chunk, stream) => {
      const note = (await request.judged())?.note;
      // Bedrock's frames are binary and have a checksum.
      if (!note || chunk.includes(0)) return stream.enqueue(chunk);
      // A chunk may end within a character, and Latin-1 keeps every byte as it is.
      stream.enqueue(Buffer.from(withNote(Buffer.from(chunk).toString("latin1"), note), "latin1"));
    },
    // A host stops at the first error. It reads this far only if it could not read the provider's.
    flush: async (stream) => {
      const note = (await request.judged())?.note;
      if (!note) return;
      const error = { type: "api_error", message: followedBy(request.error ?? "", note) };
      stream.enqueue(Buffer.from(`\n\ndata: ${JSON.stringify({ type: "error", error })}\n\n`));
    },
  });
}
