"""Facts to claims. Pure: it knows opencode, and nothing of sockets or time."""
