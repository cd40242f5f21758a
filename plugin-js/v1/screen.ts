// What v1's server half shows: toasts, and answers for the panel.
//
// The panel is there only if tui.json lists the plugin. A panel asks as soon as it hears of a wait,
// so if none has, we keep a toast with the reason on screen instead.

import type { PluginInput } from "@opencode-ai/plugin";
import type { Project } from "../project.ts";
import { replyTo } from "../questions.ts";
import type { Notice } from "../sidecar/wire.ts";
import { messageIn, toEvent } from "./channel.ts";
import { direct } from "./fetch.ts";

const NAME = "opencode-permits";
const TOAST_MS = 5000;
const REPEAT_MS = 2000;

export class Screen {
  readonly #client: PluginInput["client"];
  readonly #project: Project;
  /** The root session that a panel last asked about. */
  #watched: string | undefined;
  #repeater: ReturnType<typeof setInterval> | undefined;
  /** v1 shows one toast at a time, so a repeated one carries a recent warning along. */
  #warning = { message: "", until: 0 };

  constructor(client: PluginInput["client"], project: Project) {
    this.#client = client;
    this.#project = project;
    project.show = (notice) => this.#show(notice);
    project.link.onChange = () => {
      this.#send("changed");
      this.#repeater ??= setInterval(() => this.#repeat(), REPEAT_MS).unref();
    };
  }

  async hear(event: { type: string; properties: unknown }): Promise<void> {
    const message = messageIn(event);
    if (!message || message === "changed" || !("question" in message)) return;
    const { id, question } = message;
    this.#stopRepeating();
    this.#send({ id, reply: await replyTo(question, this.#project) });
    if (question.about === "panel") {
      this.#watched = question.session && (await this.#project.lineage(question.session))[0];
    }
  }

  #show({ message, warning, session }: Notice): void {
    // A toast would only cover the panel, which says the same of the session on screen.
    if (session && session === this.#watched) return;
    this.#toast(message, warning, TOAST_MS);
    if (!warning) return;
    this.#warning = { message, until: performance.now() + TOAST_MS };
    const body = { service: NAME, level: "warn", message } as const;
    this.#client.app.log({ headers: direct(), body }).catch(() => {});
  }

  #repeat(): void {
    const [line] = Object.values(this.#project.link.lines);
    const warns = performance.now() < this.#warning.until;
    if (!line) this.#stopRepeating();
    else this.#toast(warns ? `${this.#warning.message}\n\n${line}` : line, warns, 1.5 * REPEAT_MS);
  }

  #stopRepeating(): void {
    clearInterval(this.#repeater);
    this.#repeater = undefined;
  }

  // No call to the host is awaited, because it does not answer while a plugin loads.

  #toast(message: string, warning: boolean, duration: number): void {
    const body = { title: NAME, message, variant: warning ? "warning" : "info", duration } as const;
    this.#client.tui.showToast({ headers: direct(), body }).catch(() => {});
  }

  #send(message: Parameters<typeof toEvent>[0]): void {
    this.#client.tui.publish({ headers: direct(), body: toEvent(message) }).catch(() => {});
  }
}
