// What the shim knows of one session, including its unfinished work. Nearly every event names a
// session, so finding the work that it concerns never means searching the whole project.

import type { ModelRequest } from "./request.ts";
import type { Alignment, Base } from "./sidecar/wire.ts";
import type { Work } from "./sidecar/work.ts";

export interface Prefix {
  model: string;
  system: readonly { type: "text"; text: string }[];
  toolNames: string[];
  /** As sent on the wire. Known only for a protocol in which tools can be replaced. */
  tools?: unknown;
  /** It is an ancestor's, which this session repeats. */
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
  /** A root's block, if release 0.1.0 gave it one before an upgrade. */
  base?: Promise<Base | undefined>;
  /** What had changed since the block when this subagent's present run began. */
  update?: Promise<Base | undefined>;
  /** What its requests begin with, for its children to repeat. */
  prefix?: Prefix;
  /** The sidecar's latest word on repeating another's prefix, and a hash of what it was asked. */
  alignment?: Alignment & { key: string };
  #works: Work[] = [];

  /** `before` is what another version of the shim knew. Its requests must begin as they did. */
  constructor(before?: Session) {
    this.base = before?.base;
    this.update = before?.update;
    this.prefix = before?.prefix;
  }

  /** Its unfinished work, oldest first. */
  get works(): readonly Work[] {
    this.#works = this.#works.filter(({ state }) => state !== "ended");
    return this.#works;
  }

  add(work: Work): void {
    this.#works = [...this.works, work];
  }
}
