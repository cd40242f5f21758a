// The TUI provides solid-js and @opentui/solid to its plugins, so they are not dependencies.

// It does so by rewriting these imports, but misses a file with a colon in its path, and opencode
// unpacks a tarball in a folder named `file:`. There we ask for what it would have written.
const rewritten = (name: string) => import(`opentui:runtime-module:${encodeURIComponent(name)}`);
const { createElement, insert, setProp }: typeof import("@opentui/solid") = await import(
  "@opentui/solid"
).catch(() => rewritten("@opentui/solid"));
export const { createEffect, createRoot, createSignal, on, onCleanup }: typeof import("solid-js") =
  await import("solid-js").catch(() => rewritten("solid-js"));

/** What JSX would make, which is not compiled in a package. A function is drawn as it changes. */
export function element(tag: "box" | "text", props: object, content: unknown) {
  const made = createElement(tag);
  for (const [name, value] of Object.entries(props)) setProp(made, name, value);
  insert(made, content);
  return made;
}
