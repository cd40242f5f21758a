"""Learns a provider's limits from its replies.

`refusals.py` says what a failure means, and `headers.py` what a reply states of waits and quotas.
`gates.py` turns those into room in the provider's pools. All of that is pure: `providers.py` and
`quotas.py` give it the time, tell the scheduler, and store what was learnt. For pools that machines
share, `fleet.py` shows the same gates every machine's requests, and has the server enforce the
result.
"""
