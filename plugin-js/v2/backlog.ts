// Tells when this adapter has heard every event that v2 has published so far.
//
// v2's events come in order, but they lag its hooks, so one can be about work that is already
// over. Their `created` cannot settle that, because a wall clock may be set back. So the adapter
// publishes a mark of its own: whatever it hears after the mark also happened after it.

import { randomUUID } from "node:crypto";
import { channel } from "./channel.ts";
import type { Listener } from "./host.ts";

// A mark is lost if the plugin is unloaded while it is on its way.
const LOST_MS = 5000;

export class Backlog {
  readonly #publish: (mark: { id: string }) => Promise<unknown>;
  readonly #unheard = new Map<unknown, () => void>();

  constructor(publish: (mark: { id: string }) => Promise<unknown>) {
    this.#publish = publish;
  }

  /** Calls `then` after the events that were published before now, and before any later one. */
  whenHeard(then: () => void): void {
    const id = randomUUID();
    const heard = () => {
      clearTimeout(lost);
      if (this.#unheard.delete(id)) then();
    };
    const lost = setTimeout(heard, LOST_MS).unref();
    this.#unheard.set(id, heard);
    this.#publish({ id }).catch(heard);
  }

  readonly listener: Listener = {
    [`rpc.${channel.id}.mark` as const]: ({ data }: { data: { id?: unknown } }) =>
      this.#unheard.get(data.id)?.(),
  };
}
