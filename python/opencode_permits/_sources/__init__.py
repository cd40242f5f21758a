"""What must be asked outside the sidecar. Whatever can block is never called on the event loop."""
