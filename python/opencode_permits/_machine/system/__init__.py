"""Asks the operating system about memory and processes. Any call here may block."""
