"""The Valkey or Redis server on which machines share pools, and the script that runs there.

The script is the four Lua files of this folder, joined. Only connection.py imports valkey.
"""
