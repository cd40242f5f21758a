// The record of starts, through which all of a user's clients start one sidecar between them.
// python/opencode_permits/_client/starts.py describes the folder, and follows the same rules.

import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";

// Without /proc a process's progress cannot be seen, so one that lives is trusted for this long.
const TRUSTED_MS = 120_000;

export interface Start {
  number: number;
  /** Undefined until its starter has made the process. */
  pid: number | undefined;
  locked: boolean;
  complaint: string | undefined;
  /** A number that changes for as long as the start makes progress. Undefined once it is over. */
  effort: number | undefined;
}

export class Starts {
  readonly #folder: string;

  constructor(home: string) {
    this.#folder = join(home, "starts");
  }

  latest(): Start {
    const number = Math.max(0, ...this.#numbers());
    const locked = this.#read("locked");
    if (locked.pid && locked.effort !== undefined) return { ...locked, number, locked: true };
    return { ...this.#read(String(number)), number, locked: false };
  }

  /** Whether this process is the one to make that start. */
  claim(number: number): boolean {
    attempt(() => mkdirSync(this.#folder, { recursive: true, mode: 0o700 }));
    try {
      writeFileSync(join(this.#folder, String(number)), "", { flag: "wx" });
    } catch (error) {
      // If the folder is at fault, the sidecar will say so.
      return (error as NodeJS.ErrnoException).code !== "EEXIST";
    }
    const numbers = this.#numbers();
    for (const earlier of numbers.filter((each) => each < number)) {
      attempt(() => rmSync(join(this.#folder, String(earlier))));
    }
    // A process that was held up can claim a number that has been used and removed since.
    return numbers.every((each) => each <= number);
  }

  record(number: number, pid: number, complaint = ""): void {
    // The file may be gone, or by now belong to a later start.
    if ((this.#read(String(number)).pid ?? pid) !== pid) return;
    const file = join(this.#folder, String(number));
    attempt(() => writeFileSync(file, `${pid}\n${complaint}`, { flag: "r+" }));
  }

  #numbers(): number[] {
    return (attempt(() => readdirSync(this.#folder)) ?? []).map(Number).filter(Number.isInteger);
  }

  #read(name: string): Pick<Start, "pid" | "complaint" | "effort"> {
    const file = join(this.#folder, name);
    const text = attempt(() => readFileSync(file, "utf8"));
    const [first, complaint] = text?.split("\n") ?? [];
    const pid = Number(first) || undefined;
    if (text === undefined || complaint) return { pid, complaint, effort: undefined };
    return { pid, complaint: undefined, effort: pid ? attempt(() => effortOf(pid, file)) : 0 };
  }
}

/** Throws, or is undefined, if the process has gone. */
function effortOf(pid: number, file: string): number | undefined {
  // On Windows that path is on the current drive, and under Wine it leads to other processes.
  if (process.platform === "win32" || !existsSync("/proc/self/stat")) {
    process.kill(pid, 0);
    const age = Math.abs(Date.now() - statSync(file).mtimeMs);
    return age < TRUSTED_MS ? age : undefined;
  }
  // The pid may be another program's by now. A process has no words while it is in `exec`.
  const words = readFileSync(`/proc/${pid}/cmdline`, "utf8");
  const serves = words ? words.split("\0").includes("serve") : status(pid)[0] !== "Z";
  return serves ? ticksOf(pid) : undefined;
}

/** The CPU time of a process and, since it may be a wrapper, of its descendants. */
function ticksOf(pid: number | string): number {
  const fields = status(pid);
  // It may be waiting for a core, which is no fault of its own.
  if (fields[0] === "R") return performance.now();
  const children = attempt(() => readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8"));
  const theirs = (children?.match(/\d+/g) ?? []).map((child) => attempt(() => ticksOf(child)) ?? 0);
  return [...fields.slice(11, 15).map(Number), ...theirs].reduce((sum, ticks) => sum + ticks);
}

/** The fields of proc_pid_stat(5), from the state on. */
function status(pid: number | string): string[] {
  const line = readFileSync(`/proc/${pid}/stat`, "utf8");
  return line.slice(line.lastIndexOf(")") + 2).split(" ");
}

function attempt<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}
