"""The sidecar as a process: its start, its exit, its log, and the wiring of its parts."""
