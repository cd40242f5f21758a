// What the panel and the menu need of a TUI.

import type { Answer, Question } from "../questions.ts";
import type { Entry, Notice } from "../sidecar/wire.ts";

export interface Host {
  /** The session that is on screen. It is reactive, as `folder` and `colours` are. */
  session(): string | undefined;
  /** Each has a server half of its own. A session's may be known only some time after its id. */
  folder(): string | undefined;
  colours(): { base: unknown; muted: unknown };
  ask<Q extends Question>(question: Q): Promise<Answer<Q>>;
  select(title: string, entries: Entry[]): Promise<Entry | undefined>;
  confirm(title: string, message: string): Promise<boolean | undefined>;
  toast(notice: Notice): void;
}
