// driver.ts SETTINGS: the shim's link, steered through stdin as `Driver` in links.py describes.

import { createInterface } from "node:readline";
import { Link } from "../../plugin-js/sidecar/link.ts";

const { ttl, clockStep, command, onUnavailable, options } = JSON.parse(process.argv[2]);

const { now } = Date;
let readings = 0;
Date.now = () => now() + clockStep * 1000 * readings++;

const link = new Link("project");
link.onNotice = ({ message }) => console.log("(notice)", message);
link.onChange = () => console.log("(lines)", JSON.stringify(link.lines));
link.configure({
  pools: { p: { concurrency: 1, tools: ["*"] } },
  ...options,
  lease: { ttlMs: ttl * 1000 },
  sidecar: { command, onUnavailable },
});

const works = new Map();
for await (const line of createInterface({ input: process.stdin })) {
  const [verb, name] = line.split(" ");
  if (verb === "end") {
    works.get(name).end("cancelled");
    continue;
  }
  const work = link.begin({ kind: "call", lineage: [name], tool: name });
  works.set(name, work);
  work.admitted.then(
    () => console.log(name, "started"),
    ({ message }) => console.log(name, message),
  );
}
