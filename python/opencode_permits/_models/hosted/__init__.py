"""Follows what a provider's replies say of its limits, as far as the evidence goes.

`refusals.py` says what a failure means, and `headers.py` what a reply states. `gates.py` turns
refusals into a limit on requests at once (`adaptive.py`) and into stated waits (`stated_wait.py`).
All of that is pure: `providers.py` gives it the time, tells the scheduler and stores what was
learnt, and `door.py` holds back the requests that a wait is about. For pools that machines share,
`fleet.py` shows the same gates every machine's requests.

Apart from refusals, `quotas.py` keeps the quotas that the user has set, `buckets.py` follows those
that headers count down, and `windows.py` shows how much of a plan is used.
"""
