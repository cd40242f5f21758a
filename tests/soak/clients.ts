// The soak's clients and its observer. Each client is the shim's own link to the sidecar.
//
// The observer counts work from when a client is admitted until just before it lets go, and so
// knows nothing of the ledger. It prints one JSON line for each tenth of the run, then a verdict.

import { readEndpoint } from "../../plugin-js/sidecar/launcher.ts";
import { Link } from "../../plugin-js/sidecar/link.ts";

const { clients, acquisitions, kills, seed, command, stuckMs } = JSON.parse(process.argv[2]);
const LIMITS = { a: 1, b: 3, c: 8, step: 2 };
const TOOLS = ["a", "b", "b", "bc", "c", "c", "c", "abc", "free"];
const pools = Object.fromEntries(
  [..."abc"].map((name) => [name, { concurrency: LIMITS[name], tools: [`*_*${name}*`] }]),
);
// Only a release or a closed connection can free a permit within the run.
const lease = { ttlMs: 3_600_000 };
const options = { tool: { concurrency: LIMITS.step }, pools, lease, sidecar: { command } };

let state = seed;
const random = () => {
  state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
  return state / 2 ** 32;
};
const pause = (most) => new Promise((wake) => setTimeout(wake, random() * most));

// Each client's socket is noted, so that it can be cut as a crash would cut it.
const sockets = new Map();
const { send } = WebSocket.prototype;
WebSocket.prototype.send = function (frame) {
  if (frame.includes("_host.attach")) sockets.set(JSON.parse(frame).params.project, this);
  send.call(this, frame);
};

const seen = { granted: 0, cancelled: 0, disconnects: 0, kills: 0, over: 0, failed: 0, stuck: 0 };
const running = new Map();
const peaks = {};

function count(work, names) {
  running.set(work, names);
  for (const name of names) {
    const used = [...running.values()].filter((held) => held.includes(name)).length;
    const kind = name.split(" ")[0];
    peaks[kind] = Math.max(peaks[kind] ?? 0, used);
    if (used > LIMITS[kind]) seen.over++;
  }
}

function progress() {
  seen.granted++;
  // Sidecars are killed only in the first half, so that the last one's memory can be watched
  // through the second.
  if (seen.kills < kills && seen.granted >= ((seen.kills + 1) * acquisitions) / (2 * kills + 1)) {
    seen.kills++;
    process.kill(readEndpoint().pid, "SIGKILL");
  }
  if (seen.granted % (acquisitions / 10) === 0) console.log(JSON.stringify(seen));
}

async function call(link, name) {
  const tool = TOOLS[Math.floor(random() * TOOLS.length)];
  const work = link.begin({ kind: "call", lineage: [name], tool: `t_${tool}` });
  if (random() < 0.1) void pause(20).then(() => work.state === "waiting" && work.end("cancelled"));
  const watchdog = setTimeout(() => work.state === "waiting" && work.end("stuck"), stuckMs);
  try {
    await work.admitted;
    if (work.state === "ended") return;
    count(work, [`step ${name}`, ...(tool === "free" ? [] : tool)]);
    progress();
    await pause(2);
  } catch ({ message }) {
    seen[/cancelled|stuck/.exec(message)?.[0] ?? "failed"]++;
  } finally {
    clearTimeout(watchdog);
    running.delete(work);
    work.end();
  }
}

function crash(link, name) {
  seen.disconnects++;
  for (const work of link.works.values()) running.delete(work);
  sockets.get(name)?.terminate();
  for (const work of link.works.values()) work.end("cancelled");
}

async function client(name) {
  const link = new Link(name);
  link.configure({ auto: false, ...options });
  await link.ready();
  const caller = async () => {
    while (seen.granted < acquisitions && !seen.stuck && !seen.failed) {
      await call(link, name);
      if (random() < 0.002) crash(link, name);
    }
  };
  await Promise.all([caller(), caller(), caller()]);
}

await Promise.all(Array.from({ length: clients }, (_, n) => client(`client${n}`)));
console.log(JSON.stringify({ ...seen, peaks, done: true }));
// Stay connected, since hanging up would free whatever had leaked.
process.stdin.resume();
