"""Gives the sidecar an environment when opencode has installed the plugin as an npm package.

Such a package brings this source and the locked versions, and opencode runs no install script.
So the shim runs python/build_sidecar.py with whatever Python it finds. Nothing is installed at
that point, and so everything here keeps to the standard library.
"""
