// replay.js SHIM v1|v2 < RECORDING: plays a recording to the shim on a fake clock, and prints a
// trace of what the shim did. It runs on opencode's Bun, one recording to a process.

import { jest } from "bun:test";
import { playV1, playV2 } from "./hosts.js";
import { standIn } from "./sidecar.js";

// Longer than any timer that the recordings set off.
const AFTERMATH_MS = 15_000;

const [shim, line] = process.argv.slice(2);
const tape = (await Bun.stdin.text()).trim().split("\n").map(JSON.parse);
const trace = [];
let cause;

/** Work is named by its command, tool or purpose, and in a subagent by its session too. */
function note(verb, name, session = "ses1") {
  const what = session === "ses1" ? name : `${name} in ${session}`;
  trace.push({ verb, what, cause, at: Date.now() });
}

const settle = () => new Promise(setImmediate);

async function advanceTo(time) {
  cause = "timer";
  while (Date.now() < time) {
    jest.advanceTimersByTime(1);
    await settle();
  }
}

jest.useFakeTimers({ now: 0 });
const unreleased = standIn(note);
const parents = Object.fromEntries(tape.filter((e) => e.parent).map((e) => [e.of, e.parent]));
const { default: plugin } = await import(`${shim}/index.ts`);
const play = { v1: playV1, v2: playV2 }[line](plugin, parents, note);

for (const { at, ...entry } of tape) {
  await advanceTo(at);
  cause = entry.hook ?? entry.event?.type ?? Object.keys(entry)[0];
  // Not awaited, because the host goes on with other things while a hook waits for its permit.
  void play(entry);
  await settle();
}
await advanceTo(Date.now() + AFTERMATH_MS);
console.log(JSON.stringify({ trace, unreleased: unreleased(), timers: jest.getTimerCount() }));
process.exit(); // Leaked work would keep the heartbeat, and so this process, alive.
