// One export serves both hosts. opencode drops a plugin that throws while loading, and its sessions
// then run unlimited. So neither entry throws: a fault is kept, and thrown when a turn begins.

import { server } from "./v1/index.ts";
import { setup } from "./v2/index.ts";

export default { id: "opencode-permits", setup, server };
