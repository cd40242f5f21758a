"""Limits model requests, by what the user has set and by what can be found out.

`claims.py` says which pools a request needs, weighed by the estimate of `tokens.py`, and
`admission.py` has it wait for them until its answer ends. Limits that the user has not set come
from `hosted/`, which reads providers' refusals and headers, and from `local/`, which asks a model
server what it has loaded and keeps its cache warm. `resends.py` says whether a failed request is
sent again.

To add a provider's refusal, see `hosted/refusals.py`. To add a server, see `local/servers.py`.
"""
