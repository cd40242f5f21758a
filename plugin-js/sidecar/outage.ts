// What a project's options say about going on without a sidecar. Every other option is read by
// the sidecar, which cannot be asked about this one.

export type Options = Record<string, unknown> & {
  sidecar?: { command?: unknown; onUnavailable?: unknown };
};

const LIMIT = /^(concurrency|tokens|requestsPerMinute|tokensPerMinute|memory|cpus)$/;

/**
 * A team can commit `{"auto": true}`, and that must not stop a member who has no Python. Someone
 * who has written a number is relying on it.
 */
export function mayGoWithout(options: Options | undefined): boolean {
  // Turns are limited by `run`, and never by the shim.
  const { auto, sidecar, turn: _, ...others } = options ?? {};
  if (sidecar?.onUnavailable !== undefined) return sidecar.onUnavailable === "allow";
  return auto === true && !setsLimit(others);
}

function setsLimit(options: unknown): boolean {
  if (typeof options !== "object" || options === null) return false;
  return Object.entries(options).some(
    ([name, value]) => setsLimit(value) || (LIMIT.test(name) && isAmount(value)),
  );
}

/** Such as 4 or "8GB", but not "auto", nor 0, which is no limit. */
function isAmount(value: unknown): boolean {
  return Number.parseFloat(String(value)) > 0;
}
