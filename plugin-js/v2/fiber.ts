// Tells when v2 has given up a request, for which it has no hook and no event.
//
// Wrapping the global `fetch` shows nothing, because v2 saves it before any plugin loads. But v2 is
// written in Effect, and calls a hook on the fiber that is making the request. That fiber ends
// when the request is refused, dropped, timed out or interrupted.

export interface Fiber {
  addObserver(ended: () => void): void;
}

/** Call before a hook's first `await`. Undefined on a host that does not show its fiber. */
export function currentFiber(): Fiber | undefined {
  // This is what Effect's `Fiber.getCurrent()` reads.
  const fiber = Reflect.get(globalThis, "~effect/Fiber/currentFiber");
  return typeof fiber?.addObserver === "function" ? fiber : undefined;
}

export function endOf(fiber: Fiber | undefined): Promise<void> | undefined {
  return fiber && new Promise((resolve) => fiber.addObserver(() => resolve()));
}
