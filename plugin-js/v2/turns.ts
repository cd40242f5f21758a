// Ends what is left of a turn on v2, once its session has stopped.

import { endAll, type Project } from "../project.ts";
import type { Backlog } from "./backlog.ts";
import type { Listener } from "./host.ts";

export function endTurns(project: Project, backlog: Backlog): Listener {
  /** When each stop that is not yet confirmed was heard, by session. */
  const stops = new Map<string, number>();

  function heardStop(session: string): void {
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

  return (event) => {
    switch (event.type) {
      case "session.execution.started":
        stops.delete(event.data.sessionID);
        break;
      case "session.renamed":
        if (project.known(event.data.sessionID))
          project.named(event.data.sessionID, event.data.title);
        break;
      case "session.execution.succeeded":
      case "session.execution.failed":
      case "session.execution.interrupted":
      case "session.deleted":
        heardStop(event.data.sessionID);
    }
  };
}
