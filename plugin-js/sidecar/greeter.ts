// Introduces this plugin to a sidecar, which exits if the plugin would start a newer one.

import { fileURLToPath } from "node:url";
import manifest from "../package.json" with { type: "json" };
import { Launcher } from "./launcher.ts";
import { Refusal, type Rpc } from "./rpc.ts";
import { PROTOCOL } from "./wire.ts";

const FOLDER = fileURLToPath(new URL("..", import.meta.url));
// The old sidecar's other clients race us to start the next one, and may bring the old code back.
const MOST_REPLACEMENTS = 8;

export class Greeter {
  #replaced = 0;
  #greeted: Rpc | undefined;

  /** Throws a `Refusal` if the two cannot work together, and another error if the sidecar exits. */
  async greet(rpc: Rpc, command: unknown): Promise<void> {
    const { build } = Launcher.of(command);
    // Until our own sidecar is built, asking again would only restart the old one.
    if (this.#replaced > 0 && build?.running && rpc !== this.#greeted) {
      throw new Error("it is being replaced");
    }
    this.#greeted = rpc; // The same connection is greeted again after a reload.
    // A command that the user gave may be just as old as the sidecar, so it gets a single try.
    const mayReplace = this.#replaced < (command ? 1 : MOST_REPLACEMENTS) && !build?.fault;
    const { version } = manifest;
    try {
      if (mayReplace) {
        await rpc
          .call("_host.offer", { version, folder: command ? null : FOLDER })
          .catch((error) => {
            // A sidecar that does not know this method goes by the version in the hello.
            if (!(error instanceof Refusal)) throw error;
          });
      }
      await rpc.call("_host.hello", { protocol: PROTOCOL, version, mayReplace });
    } catch (error) {
      if (!(error instanceof Refusal)) this.#replaced++;
      throw error;
    }
  }
}
