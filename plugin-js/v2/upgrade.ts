// Takes over a project's work from another version of the shim.
//
// When the shim's files change, v2 loads the new version and takes the hooks and events from the
// old one. But the old one's wrappers and waiting hooks run on. So each of its works gets an heir
// here with the same id and ticket, as if restated to a new sidecar, and the two are kept in step.

import { Project } from "../project.ts";
import { ModelRequest } from "../request.ts";
import type { Work } from "../sidecar/work.ts";
import { isWrapped } from "./calls.ts";

/**
 * All that one version may use of another, along with the public members of `Work`. Release 0.1.0
 * has this shape, and every later one must keep it.
 */
interface Predecessor extends Pick<Project, "adapters" | "known" | "begin" | "calls" | "abandon"> {
  link: Pick<Project["link"], "works" | "finish" | "onWaiting">;
}

/** Call straight after the link is first configured, so that it restates the heirs together. */
export function takeOver(project: Project, directory: string, options: Record<string, unknown>) {
  const old = Project.takeOtherVersion(directory) as Predecessor | undefined;
  if (!old) return;
  old.adapters++; // Otherwise it would take itself for unlisted, and end its work.
  old.link.onWaiting = () => {};
  project.link.onWaiting({});
  project.knownBefore = (id) => old.known(id);

  const works = [...old.link.works.values()];
  for (const work of works) inherit(project, old, work);
  // A step that is under way still calls the old wrappers.
  old.calls = (...which) => project.calls(...which);
  old.begin = async (id, _, fact, origin, ticket) => {
    const work = await project.begin(id, project.now(), fact, origin, ticket);
    if (fact.kind === "request") ModelRequest.inherit(project, work);
    return work;
  };
  void letGo(project, old, works, options);
}

function inherit(project: Project, old: Predecessor, work: Work): void {
  const heir = project.inherit(work);
  let end = (why?: string) => heir.end(why);
  if (work.fact.kind === "request") {
    const earlier = old.known(work.session ?? "")?.requests.find((each) => each.work === work);
    const request = ModelRequest.inherit(project, heir, earlier);
    // The old version sees a body end only if it saw the response. Otherwise it is guessing.
    end = (why) =>
      heir.state === "running" && !earlier?.answered ? request.giveUp() : heir.end(why);
  }

  const own = { admit: work.admit.bind(work), end: work.end.bind(work) };
  work.admit = () => {}; // A grant on the old connection is about to be taken back.
  work.update = (change) => {
    heir.update(change);
    work.fact = heir.fact;
  };
  work.end = (why) => {
    end(why);
    own.end(why);
  };
  heir.admitted.then(
    () => own.admit({}),
    (error) => own.end(error.message.replace(/^opencode-permits: /, "")),
  );
}

/** The old connection keeps its leases until the sidecar has counted their heirs. */
async function letGo(
  { link }: Project,
  old: Predecessor,
  works: Work[],
  options: Record<string, unknown>,
): Promise<void> {
  await link.planned();
  // The link restated the heirs as it connected. One more answer shows that they have been read.
  link.configure(options);
  await link.planned();
  for (const { id, state } of works) {
    old.link.works.delete(id);
    // This releases the lease but does not end the work. The waiters go with the connection.
    if (state === "running") void old.link.finish({ id, end() {} } as Work, {});
  }
  old.abandon(isWrapped);
}
