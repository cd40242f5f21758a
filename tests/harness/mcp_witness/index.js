// A v2 plugin that creates `mcp-ready` in the project once the MCP server's tools are registered.

import { writeFileSync } from "node:fs";

export default {
  id: "mcp-witness",
  setup(ctx) {
    const timer = setInterval(async () => {
      if (!(await ctx.tool.list()).some(({ id }) => id === "lab_work")) return;
      clearInterval(timer);
      writeFileSync(`${ctx.location.directory}/mcp-ready`, "");
    }, 20);
    return () => clearInterval(timer);
  },
};
