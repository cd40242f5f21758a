"""Listens to the scheduler's events, to tell people of them. Nothing depends on it to grant."""
