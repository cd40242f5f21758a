// Draws what the sidecar says of the session that is on screen.
//
// It asks when that session changes, and when the server half says that something has. While work
// waits, each answer says when to ask again. So an idle TUI has no timer, and the sidecar keeps no
// list of watchers that could go stale.

import type { Content, Row } from "../sidecar/wire.ts";
import type { Host } from "./host.ts";
import { createEffect, createRoot, createSignal, element, on, onCleanup } from "./solid.ts";

export function createPanel(host: Host) {
  const [content, setContent] = createSignal<Content | undefined>(undefined, {
    equals: (a, b) => JSON.stringify(a) === JSON.stringify(b),
  });
  const [sidebars, setSidebars] = createSignal(0);
  let timer: ReturnType<typeof setTimeout> | undefined;
  let asked = 0;

  function forgetQuestion(): number {
    clearTimeout(timer);
    timer = undefined;
    return ++asked;
  }

  async function ask(): Promise<void> {
    const number = forgetQuestion();
    const answer = await host.ask({ about: "panel", session: host.session() }).catch(() => {});
    if (number !== asked) return;
    setContent(answer ?? undefined);
    if (answer?.againMs) timer = setTimeout(ask, answer.againMs);
  }

  const dispose = createRoot((dispose) => {
    createEffect(on([host.session, host.folder], ask));
    onCleanup(forgetQuestion);
    return dispose;
  });

  const box = (props: object, inside: unknown) => element("box", props, inside);
  const text = (words: string, tone: "base" | "muted", props = {}) =>
    element("text", { fg: host.colours()[tone], ...props }, words);
  const row = ({ name, figure, detail }: Row) =>
    box({}, [
      box({ flexDirection: "row", justifyContent: "space-between", gap: 1 }, [
        text(name, "base", { wrapMode: "none", truncate: true, flexShrink: 1 }),
        text(figure ?? "", "muted", { flexShrink: 0 }),
      ]),
      detail ? box({ paddingLeft: 2 }, text(detail, "muted")) : undefined,
    ]);

  return {
    dispose,
    refresh: () => void (timer ?? ask()),
    /** A word or two beside the prompt. */
    status: () => () => {
      const words = content()?.status;
      return words ? text(words, "muted", { flexShrink: 0 }) : undefined;
    },
    sidebar() {
      setSidebars((count) => count + 1);
      onCleanup(() => setSidebars((count) => count - 1));
      return () => {
        const groups = content()?.groups.map((rows) => box({}, rows.map(row)));
        return groups?.length ? box({ gap: 1, flexShrink: 0 }, groups) : undefined;
      };
    },
    /** Stands in for the sidebar where there is none, or where it has nothing to show. */
    line: (props: object) => () => {
      const { line, groups } = content() ?? {};
      if (!line || (sidebars() > 0 && groups?.length)) return undefined;
      return box({ flexShrink: 0, ...props }, text(line, "muted"));
    },
  };
}
