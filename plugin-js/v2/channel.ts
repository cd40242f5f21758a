// How the server half of the plugin and its TUI half, which is another process, reach each other.
// The server half also sends marks to itself.

export const channel = {
  id: "opencode-permits",
  methods: { ask: { input: { type: "object" }, output: { type: "object" } } },
  events: {
    notice: { schema: { type: "object" } },
    changed: { schema: { type: "object" } },
    mark: { schema: { type: "object" } },
  },
} as const;
