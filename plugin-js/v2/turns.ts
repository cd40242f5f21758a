// Ends what is left of a turn on v2, once its session has stopped.

import { endAll, type Project } from "../project.ts";
import type { Backlog } from "./backlog.ts";
import type { Listener } from "./host.ts";

export function endTurns(project: Project, backlog: Backlog): Listener {
  /** When each stop that is not yet confirmed was heard, by session. */
  const stops = new Map<string, number>();

  function heardStop({ data: { sessionID: session } }: { data: { sessionID: string } }): void {
    if (!project.known(session)) return;
    const at = project.now();
    stops.set(session, at);
    // The next turn may have begun already, and some of the session's work may be that turn's.
    // Its start is then in the backlog, and its own stop will end whatever is left.
    backlog.whenHeard(() => {
      if (stops.get(session) !== at) return;
      stops.delete(session);
      endAll(project.stopped(session, at));
    });
  }

  return {
    "session.execution.started": ({ data }) => stops.delete(data.sessionID),
    "session.execution.succeeded": heardStop,
    "session.execution.failed": heardStop,
    "session.execution.interrupted": heardStop,
    "session.deleted": heardStop,
    "session.renamed": ({ data }) => {
      if (project.known(data.sessionID)) project.named(data.sessionID, data.title);
    },
  };
}
