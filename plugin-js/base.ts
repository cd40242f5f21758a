// Fetches the shared base context, and keeps it so that a session's bytes never change.

import { createHash } from "node:crypto";
import { Blocks } from "./blocks.ts";
import type { Project } from "./project.ts";
import type { BaseQuery } from "./sidecar/wire.ts";

/** The block of this session's root and, for a subagent, what has changed since. */
export async function baseOf(project: Project, id: string) {
  const ask = async (query: BaseQuery) => {
    const base = await project.link.query("_host.base", query);
    const message =
      "the sidecar did not answer, so this session's base context is missing or stale";
    if (!base) project.tell({ message, warning: true });
    return base;
  };
  const [rootId = id] = await project.lineage(id);
  const base = await Blocks.shared.of(rootId, () => ask({}));
  const session = project.session(id);
  if (id !== rootId && base.snapshot) session.update ??= ask({ since: base.snapshot });
  const update = await session.update;
  return { block: base.text, update: update?.text ?? "" };
}

/** Equal for requests that a provider can serve from the same cached prefix. */
export function prefixHash(...parts: unknown[]): string {
  return createHash("sha256").update(JSON.stringify(parts)).digest("hex").slice(0, 16);
}
