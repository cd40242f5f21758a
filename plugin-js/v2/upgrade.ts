// Carries a project's work through a reload or an upgrade of the shim.
//
// v2 then imports the shim afresh, and moves the hooks and events to the new import while older
// calls still run. So projects are kept on globalThis, under a digest of the shim's files. The same
// code goes on with the same project. New code makes a new one, and leaves the old one's work where
// it is: the old link keeps that work counted, and the new adapter ends it when events say so.

import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import manifest from "../package.json" with { type: "json" };
import { Project } from "../project.ts";

// Every release must keep this form of key, by which it finds the previous release's project.
const KEY = /^opencode-permits \d\S* (.*)/s;

let build: string | undefined;

export function projectAt(directory: string): Project {
  build ??= `${manifest.version}+${digestOfShim()}`;
  const projects = globalThis as Record<symbol, Project | undefined>;
  const own = Symbol.for(`opencode-permits ${build} ${directory}`);
  projects[own] ??= new Project(directory);
  for (const key of Object.getOwnPropertySymbols(projects)) {
    const old = key !== own && KEY.exec(key.description ?? "")?.[1] === directory && projects[key];
    if (!old) continue;
    delete projects[key];
    projects[own].succeed(old);
  }
  return projects[own];
}

function digestOfShim(): string {
  const folder = new URL("..", import.meta.url);
  const hash = createHash("sha256");
  for (const name of readdirSync(folder, { recursive: true, encoding: "utf8" }).sort()) {
    if (/^[\w/\\]+\.[jt]s$/.test(name)) hash.update(readFileSync(new URL(name, folder)));
  }
  return hash.digest("hex").slice(0, 12);
}
