"""Real hosts and sidecars, a scripted model, and observers. The demo and benchmarks use it too."""
