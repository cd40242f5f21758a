// What the shim knows of one session, including its unfinished work. Nearly every event names a
// session, so finding the work that it concerns never means searching the whole project.
//
// After an upgrade under an open v2, the new code goes on using the old code's sessions, with their
// works and requests. So it cannot count on a member that the last release lacked.

import type { ModelRequest } from "./request.ts";
import type { Alignment, Base } from "./sidecar/wire.ts";
import type { Work } from "./sidecar/work.ts";

export interface Prefix {
  model: string;
  system: readonly { type: "text"; text: string }[];
  toolNames: string[];
  /** As sent on the wire. Known only for a protocol in which tools can be replaced. */
  tools?: unknown;
  /** Whether it is an ancestor's, which this session repeats. */
  borrowed: boolean;
}

export class Session {
  /** The ids of its ancestors, the root first, and then its own. */
  lineage?: Promise<string[]>;
  /** To show people. A subagent's is its description. */
  title?: string;
  /** When its latest turn ended, by `Project.now`, or 0 if none has. */
  stoppedAt = 0;
  /** The work that holds its slot, while it runs as a subagent. */
  subagent?: Work;
  requests: ModelRequest[] = [];
  /** What the sidecar has for its model to read, by the id of the work that each is about. */
  readonly notes = new Map<string, string>();
  /** Tells of its wait for a subagent's slot, on the result of the call that started it. */
  note?: string;
  /** What had changed since the block when this subagent's present run began. */
  update?: Promise<Base | undefined>;
  /** What its requests begin with, for its children to repeat. */
  prefix?: Prefix;
  /** The sidecar's latest answer on whether to repeat another's prefix, and a hash of the query. */
  alignment?: Alignment & { key: string };
  #works: Work[] = [];

  /** Its unfinished work, oldest first. */
  get works(): readonly Work[] {
    this.#works = this.#works.filter(({ state }) => state !== "ended");
    return this.#works;
  }

  add(work: Work): void {
    this.#works = [...this.works, work];
  }
}
