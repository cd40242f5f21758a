"""The server, JSON-RPC, OpenRPC, and each method beside its messages."""
