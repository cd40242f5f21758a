"""How much room a pool has. Pure: samples and the time in, a limit out."""
