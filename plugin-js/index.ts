// One export serves both hosts. A plugin that throws while loading is dropped and its sessions
// run unlimited, so neither entry does: faults are kept, and thrown when a turn begins.

import { server } from "./v1/index.ts";
import { setup } from "./v2/index.ts";

export default { id: "opencode-permits", setup, server };
