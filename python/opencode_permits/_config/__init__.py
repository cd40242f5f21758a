"""The options, and the opencode config files that hold them."""
