"""Tells people what waits, what has waited, and why.

It only listens to the scheduler's events, so no grant depends on it. `notices.py` and `reasons.py`
say what waits now. `waits.py` and `recorder.py` add up what has happened, for the store, and
`report.py` and `advice.py` read those sums back.
"""
