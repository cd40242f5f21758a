"""Bounds on what one client can make the sidecar hold. docs/api.md lists them."""

FRAME_BYTES = 4 << 20
BATCH_SIZE = 256
POOLS_PER_REQUEST = 64
IDS_PER_CONNECTION = 32_768
CONNECTIONS = 512
UNREAD_BYTES = 32 << 20
