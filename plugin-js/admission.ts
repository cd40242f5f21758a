// Puts a model request in line, if the sidecar's plan covers it.

import type { Project } from "./project.ts";
import { ModelRequest } from "./request.ts";
import type { Request } from "./sidecar/wire.ts";

type Known = Pick<Request, "purpose" | "provider" | "model" | "baseUrl">;
/** What takes time to find out, and so is found out only if the plan covers the request. */
type Details = Pick<
  Request,
  "text" | "tools" | "maxOutput" | "prefix" | "servedAs" | "account" | "attempts" | "prompted"
>;

/**
 * Resolves when the request may be sent. The result is undefined if it needs no permit.
 * If `over` resolves before a response has come, the host has given the request up.
 */
export async function admitRequest(
  project: Project,
  id: string,
  known: Known,
  findDetails: () => Details | Promise<Details>,
  over?: Promise<void>,
): Promise<ModelRequest | undefined> {
  const since = project.now();
  const { link } = project;
  await link.ready();
  const session = project.session(id);
  // A session makes one attempt at a time for each purpose, so a new attempt proves that the
  // earlier one is over. Only "generate" requests can run side by side.
  session.requests = session.requests.filter((earlier) => {
    if (earlier.purpose === known.purpose && known.purpose !== "generate") void earlier.finish();
    return earlier.purpose !== known.purpose || earlier.work.state !== "ended";
  });

  const { models, subagents } = link.plan;
  const names = ["*", known.provider, `${known.provider}/${known.model}`];
  const isListed = names.some((name) => models.includes(name));
  if (!isListed && !(subagents && (await project.lineage(id)).length > 1)) return undefined;

  const details = await findDetails();
  // A subagent's prompt is its parent's words.
  details.prompted &&= known.purpose === "primary" && (await project.lineage(id)).length === 1;
  const work = await project.begin(id, since, { kind: "request", ...known, ...details });
  const request = new ModelRequest(work, known.purpose, {
    again: () => admitRequest(project, id, known, () => details),
    resume: (ended) => project.resume(ended),
    finish: (running, reply) => link.finish(running, reply),
  });
  // Looked up again, because a session with no work may be forgotten during the awaits above.
  project.session(id).requests.push(request);
  void over?.then(() => request.giveUp());
  await request.admitted();
  return request;
}
