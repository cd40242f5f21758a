// The half of the plugin that runs in the TUI, which may be on another machine than the server half.
// One export serves both hosts: v2 calls `setup`, and v1 calls `tui`.

import { tui } from "./tui/v1.ts";
import { setup } from "./tui/v2.ts";

export default { id: "opencode-permits", setup, tui };
