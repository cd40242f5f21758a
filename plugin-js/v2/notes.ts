// Puts the sidecar's notes for the model at the end of what a call returned or threw.

import type { Result } from "@opencode/plugin/promise/tool";

export function withNotes(result: Result, notes: string[]): Result {
  if (notes.length === 0) return result;
  return { ...result, content: [...contentOf(result), text(notes.join("\n\n"))] };
}

/** The host shows the message of an error or of its cause, depending on their classes. */
export function addNotesToError(error: unknown, notes: string[]): void {
  if (notes.length === 0 || !(error instanceof Error)) return;
  // Some classes have only a getter for it.
  const value = [error.message, ...notes].join("\n\n");
  if (error.message) Reflect.defineProperty(error, "message", { value, configurable: true });
  addNotesToError((error as { error?: unknown }).error, notes);
}

/** What the host would show the model. It makes that from the output if there is no content. */
function contentOf({ content, output }: Result) {
  if (typeof content === "string") return [text(content)];
  if (content?.length) return content;
  return [text(typeof output === "string" ? output : String(JSON.stringify(output)))];
}

function text(text: string) {
  return { type: "text" as const, text };
}
