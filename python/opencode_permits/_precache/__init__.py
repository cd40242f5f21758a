"""The base context that a session and its subagents share, byte for byte."""
