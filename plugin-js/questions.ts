// What the TUI half asks of the server half, which passes it on to the sidecar.

import type { Project } from "./project.ts";
import type { Choice, Content, Menu, Notice } from "./sidecar/wire.ts";

export type Question =
  | { about: "panel"; session?: string }
  | { about: "menu"; session?: string }
  | { about: "choice"; choice: Choice };
export type Answer<Q extends Question> = { panel: Content; menu: Menu; choice: Notice }[Q["about"]];
export type Reply = { answer: unknown } | { error: string };

/** Never rejects, so that no fault of the TUI's reaches the host. */
export function replyTo(question: Question, project: Project): Promise<Reply> {
  return answer(question, project).then(
    (answer) => (answer ? { answer } : { error: "the sidecar does not answer" }),
    (error) => ({ error: (error as Error).message }),
  );
}

export function unwrap<T>(given: unknown): T {
  const reply = given as Reply;
  if ("error" in reply) throw new Error(reply.error);
  return reply.answer as T;
}

async function answer(question: Question, project: Project): Promise<unknown> {
  const { link } = project;
  if (question.about === "choice") return link.query("_host.choose", question.choice);
  const [root] = question.session ? await project.lineage(question.session) : [];
  return question.about === "menu" ? link.query("_host.menu", { root }) : link.panel(root);
}
