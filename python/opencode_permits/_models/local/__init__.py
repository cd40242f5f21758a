"""Gets the most out of a local model server, whose time goes into reading prompts.

`servers.py` knows how to ask each kind of server what it has loaded, and `discovery.py` when to
ask. What a server states becomes the limit of a pool. The rest is learnt from its answers, and
kept by making requests wait in the server's `line.py`, before their pools. There, `swaps.py` says
which model is served, `width.py` how many requests at once, and `conversations.py` whose, going by
how many `cache.py` has found to stay warm. `model.py` feeds those three from one model's
requests, and `cuts.py` notices a prompt that was cut. All of that is pure. `admission.py` connects
it to the scheduler, and `wording.py` tells people.
"""
