// What the shim asks for under one id: first a waiter, then the holder of a lease. Its state only
// moves forward, so work that has ended never starts.

import { randomUUID } from "node:crypto";
import type { Admission, Begin } from "./wire.ts";

export type Fact = Begin["fact"];

/** The host's names for a call, by which its events find it. */
export interface Origin {
  message: string | undefined;
  call: string;
}

/** For work that is already running, or that takes another's place in line. */
export interface Start {
  running?: boolean;
  ticket?: number;
}

interface Listener {
  changed(work: Work): void;
  ended(work: Work): void;
}

let lastTicket = 0;

export class Work {
  readonly id: string = randomUUID();
  /** Its place in line, kept with a new sidecar. Tickets grow even if the clock is set back. */
  readonly ticket: number;
  readonly admitted: Promise<Admission>;
  fact: Fact;
  origin: Origin | undefined;
  state: "waiting" | "running" | "ended" = "waiting";
  /** When a hook last needed it, by `Project.now`. An earlier stop does not end it. */
  touchedAt = 0;
  /** Whether a shell call's command has started. */
  spawned = false;
  /** Tells the model how long the call waited. It goes on this call's result or on none. */
  note?: string;
  readonly #answer = Promise.withResolvers<Admission>();
  readonly #listener: Listener;

  constructor(fact: Fact, listener: Listener, { ticket }: Start = {}) {
    lastTicket = Math.max(Date.now(), lastTicket + 0.001);
    this.ticket = ticket ?? lastTicket;
    this.fact = fact;
    this.#listener = listener;
    this.admitted = this.#answer.promise;
    this.admitted.catch(() => {}); // The host may have abandoned the hook that awaited it.
  }

  get session(): string | undefined {
    return this.fact.lineage.at(-1);
  }

  admit(admission: Admission): void {
    if (this.state !== "waiting") return;
    this.state = "running";
    this.#answer.resolve(admission);
  }

  update(change: Partial<Fact>): void {
    if (this.state === "ended") return;
    this.fact = { ...this.fact, ...change } as Fact;
    this.#listener.changed(this);
  }

  /** Release it. If it was still waiting, it never starts, and `admitted` rejects with `why`. */
  end(why = "cancelled while it waited for a permit"): void {
    if (this.state === "ended") return;
    this.state = "ended";
    this.#answer.reject(failure(why));
    this.#listener.ended(this);
  }
}

export function failure(why: string): Error {
  return new Error(`opencode-permits: ${why}`);
}
