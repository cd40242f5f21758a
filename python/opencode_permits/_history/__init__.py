"""Tells people what waits, what has waited, and why.

In the sidecar it only listens to the scheduler's events, so no grant depends on it. `notices.py`
and `reasons.py` say what waits now, and `estimates.py` for how long. `waits.py` and `recorder.py`
add up what has happened, for the store, and `wait_note.py` tells the model of a long wait. Commands
read those sums back: `report.py` and `advice.py` make the report, `report_text.py` draws it with
`tables.py`, and `metrics.py` writes the text for Prometheus.
"""
