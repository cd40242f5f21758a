// Tells one account with a provider from another, without the credential leaving opencode.

import { createHash } from "node:crypto";

/** A hash of the key, too short to reveal it. v1 and v2 give the same for the same key. */
export function accountOf(credential: unknown): string {
  if (typeof credential !== "string" || !credential) return "";
  return createHash("sha256").update(credential).digest("hex").slice(0, 6);
}
