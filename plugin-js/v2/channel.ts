// How the server half of the plugin reaches its TUI half, which is another process, and
// sends marks to itself.

export const channel = {
  id: "opencode-permits",
  methods: {},
  events: {
    notice: { schema: { type: "object" } },
    waiting: { schema: { type: "object" } },
    mark: { schema: { type: "object" } },
  },
} as const;
