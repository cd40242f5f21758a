"""The process that owns the ledger: its socket, its timer, and its start and exit."""
