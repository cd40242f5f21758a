"""The demo, and the measurements behind docs/figures.md."""
