// All that the shim decides from a project's options, because it has no sidecar to ask.
// It is JavaScript because entry.js needs it too, on a Node that may not read TypeScript.

const LIMIT =
  /^(concurrency|tokens|requestsPerMinute|tokensPerMinute|memory|cpus|maxCommandMemory)$/;

/**
 * What to report until a sidecar has given its plan. Model requests that the options may limit are
 * put in line, so that an outage does not let them pass unnoticed.
 * @param {Record<string, any> | undefined} options
 */
export function guessPlan(options) {
  const { subagent, models, auto } = options ?? {};
  return {
    subagents: Boolean(subagent),
    models: [...Object.keys(models ?? {}), ...(auto === false ? [] : ["*"])],
    commands: false,
    precache: false,
    alignTools: false,
  };
}

/**
 * Whether work runs without limits in an outage, or fails.
 *
 * A team can commit the plugin's entry, and that must not stop a member who has no Python. Someone
 * who has written a number, or shares a limit with others, is relying on it.
 * @param {Record<string, any> | undefined} options
 */
export function mayGoWithout(options) {
  // Turns are limited by `run`, and never by the shim.
  const { sidecar, turn: _, ...others } = options ?? {};
  if (sidecar?.onUnavailable !== undefined) return sidecar.onUnavailable === "allow";
  return !setsLimit(others);
}

/**
 * @param {unknown} options
 * @returns {boolean}
 */
function setsLimit(options) {
  if (typeof options !== "object" || options === null) return false;
  return Object.entries(options).some(
    ([name, value]) =>
      setsLimit(value) ||
      (name === "scope" && value === "shared") ||
      // Such as 4 or "8GB", but not "auto", nor 0, which is no limit.
      (LIMIT.test(name) && Number.parseFloat(String(value)) > 0),
  );
}
