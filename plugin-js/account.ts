// Tells one account with a provider from another, without the credential leaving opencode.

import { createHash } from "node:crypto";

/** Too few digits to be of use to anyone, and the same on v1 and v2 for the same key. */
export function accountOf(credential: unknown): string {
  if (typeof credential !== "string" || !credential) return "";
  return createHash("sha256").update(credential).digest("hex").slice(0, 6);
}
