// crowd.js SHIM: gives blocks to 2,000 root sessions, with a file changing before each. Prints
// whether the first session's block stayed the same, and how much the heap grew for each session.

const { baseOf } = await import(`${process.argv[2]}/base.ts`);
const { Project } = await import(`${process.argv[2]}/project.ts`);
const { heapStats } = await import("bun:jsc");

const SESSIONS = 2000;
const project = new Project("project");
let edits = 0;
project.link.query = async () => {
  const version = `version-${++edits}-`;
  const sections = ["map", "notes ".repeat(5000), `edit ${edits}`];
  const text = sections.map((section) => `=== ${version} file\n${section}`).join("\n");
  return JSON.parse(JSON.stringify({ text, snapshot: { version, map: "map", files: {} } }));
};

function heap() {
  Bun.gc(true);
  return heapStats().heapSize;
}

const first = await baseOf(project, "first");
const before = heap();
for (let n = 0; n < SESSIONS; n++) await baseOf(project, `other${n}`);
const bytes = (heap() - before) / SESSIONS;
const last = await baseOf(project, "first");
console.log(JSON.stringify({ first: first.block, last: last.block, bytes }));
