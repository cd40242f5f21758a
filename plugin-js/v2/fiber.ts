// Does two things for which v2 has no hook and no event: tells when it has given up a request, and
// holds a command back after its permission prompt.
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

/** Effect wakes a fiber by calling its `evaluate` with the result that the fiber waited for. */
interface Wakeable extends Fiber {
  evaluate?(result: { _tag?: string }): void;
  interruptUnsafe?(): void;
}

/**
 * Makes a sleeping fiber sleep longer, as if what it waits for were slow to come.
 *
 * `evaluate` is not part of Effect's public interface. So nothing may depend on a brake until it is
 * `fitted`, and on a host that wakes its fibers in another way it never is.
 */
export class Brake {
  static readonly #all = new WeakMap<Fiber, Brake>();
  /** It grows whenever the fiber is woken. */
  wakings = 0;
  #hold: { wait(): Promise<void>; over(): void } | undefined;

  /** Call from a hook. The hook's return wakes the fiber, which shows whether the brake works. */
  static on(fiber: Fiber): Brake {
    const brake = Brake.#all.get(fiber) ?? new Brake(fiber);
    Brake.#all.set(fiber, brake);
    return brake;
  }

  private constructor(fiber: Wakeable) {
    const wake = fiber.evaluate?.bind(fiber);
    const interrupt = fiber.interruptUnsafe?.bind(fiber);
    if (!wake || !interrupt) return;
    Reflect.set(fiber, "evaluate", (result: { _tag?: string }) => {
      const waking = ++this.wakings;
      const hold = this.#hold;
      this.#hold = undefined;
      // A rejection or an interrupt leads to nothing that needs holding back.
      if (!hold || result._tag === "Failure") return wake(result);
      void hold
        .wait()
        .catch(() => interrupt())
        .then(() => {
          // An interrupt wakes the fiber too, and it must not then get the result as well.
          if (this.wakings === waking) wake(result);
          hold.over();
        });
    });
  }

  get fitted(): boolean {
    return this.wakings > 0;
  }

  /**
   * When the fiber is next woken, it first awaits `wait`, and is interrupted if that fails.
   * Resolves once it has gone on, which is never if it was woken by a failure.
   */
  holdNextWaking(wait: () => Promise<void>): Promise<void> {
    return new Promise((over) => {
      this.#hold = { wait, over };
    });
  }
}
