// A JSON-RPC client on one WebSocket, typed by the sidecar's own models.

import type { Wire } from "./wire.ts";

type Method = keyof Wire["params"];
type Heard = Wire["notifications"];
export type Notification = { [M in keyof Heard]: { method: M; params: Heard[M] } }[keyof Heard];

const STOPPING = -32006;

/** An error answer that is final. Any other error means that the next sidecar should be asked. */
export class Refusal extends Error {}

export class Rpc {
  readonly opened: Promise<unknown>;
  readonly closed: Promise<void>;
  readonly #socket: WebSocket;
  readonly #pending = new Map<number, PromiseWithResolvers<unknown>>();
  readonly #gone = Promise.withResolvers<void>();
  #failure: Error | undefined;
  #lastId = 0;

  constructor(url: string, token: string, hear: (notification: Notification) => void) {
    this.#socket = new WebSocket(url, { headers: { Authorization: `Bearer ${token}` } });
    const opening = Promise.withResolvers<unknown>();
    this.#pending.set(0, opening);
    this.opened = opening.promise;
    this.closed = this.#gone.promise;
    this.#socket.onopen = opening.resolve;
    this.#socket.onclose = this.#socket.onerror = () => this.close(`cannot reach ${url}`);
    this.#socket.onmessage = ({ data }) => {
      try {
        this.#receive(JSON.parse(data), hear);
      } catch {
        this.close(`${url} does not speak JSON-RPC`);
      }
    };
  }

  call<M extends Method>(method: M, params: Wire["params"][M]): Promise<Wire["answers"][M]> {
    if (this.#failure) return Promise.reject(this.#failure);
    const answer = Promise.withResolvers<unknown>();
    this.#pending.set(++this.#lastId, answer);
    this.#send({ id: this.#lastId, method, params });
    return answer.promise as Promise<Wire["answers"][M]>;
  }

  notify<M extends Method>(method: M, params: Wire["params"][M]): void {
    this.#send({ method, params });
  }

  close(why: string): void {
    if (this.#failure) return;
    this.#failure = new Error(why);
    this.#socket.close();
    for (const answer of this.#pending.values()) answer.reject(this.#failure);
    this.#pending.clear();
    this.#gone.resolve();
  }

  #send(message: object): void {
    if (this.#socket.readyState !== WebSocket.OPEN) return;
    // The sidecar cannot parse a frame with half a surrogate pair, so it would never answer it.
    const wellFormed = (_: string, value: unknown) =>
      typeof value === "string" ? value.toWellFormed() : value;
    this.#socket.send(JSON.stringify({ jsonrpc: "2.0", ...message }, wellFormed));
  }

  #receive(message: Incoming, hear: (notification: Notification) => void): void {
    if ("method" in message) {
      hear(message);
      return;
    }
    if (message.id === null) {
      // The sidecar could not read a request, so it cannot say which one will get no answer.
      for (const answer of this.#pending.values())
        answer.reject(new Refusal(message.error?.message));
      this.#pending.clear();
      return;
    }
    const answer = this.#pending.get(message.id);
    this.#pending.delete(message.id);
    if (!message.error) answer?.resolve(message.result);
    else if (message.error.code === STOPPING) answer?.reject(new Error(message.error.message));
    else answer?.reject(new Refusal(message.error.message));
  }
}

type Incoming =
  Notification | { id: number | null; result?: unknown; error?: { code: number; message: string } };
