"""Options and a fact in, claims out. Knows opencode, and nothing of sockets or time."""
