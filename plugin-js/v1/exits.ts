// Makes a command that dies of a signal return at once on v1.
//
// v1 waits for an exit status, and such a process has none, so its call would hang until its
// timeout. That is how a command ends when the guard or the kernel stops it. So its exit is reported
// as a shell would report it, with a status of 128 plus the signal's number.

import { ChildProcess } from "node:child_process";
import { constants } from "node:os";
import type { Project } from "../project.ts";

const projects = new Set<Project>();

export function reportSignalsAsStatus(project: Project): void {
  if (projects.size === 0) intercept();
  projects.add(project);
}

function intercept(): void {
  const { prototype } = ChildProcess;
  prototype.emit = new Proxy(prototype.emit, {
    apply(emit, child: ChildProcess, args: [string, unknown, NodeJS.Signals]) {
      const [event, status, signal] = args;
      const died = event === "exit" && status === null && isOurs(child.spawnargs?.at(-1));
      const told = died ? [event, 128 + (constants.signals[signal] ?? 0), null] : args;
      return Reflect.apply(emit, child, told);
    },
  });
}

function isOurs(command: string | undefined): boolean {
  const works = [...projects].flatMap(({ link }) => [...link.works.values()]);
  return works.some(({ fact }) => fact.kind === "call" && command && fact.command === command);
}
