"""broken.py FAULT ARGS…: the real command, with a ledger that is broken on purpose."""

import sys

from opencode_permits._cli import main
from opencode_permits._ledger import Ledger, Pool

limit_of, release = Pool._limit_of, Ledger.release


def keep_leases_of_a(ledger, entry):
    if entry.granted is None or all(claim.pool != "a" for claim in entry.claims):
        release(ledger, entry)


if sys.argv[1] == "over-grants":
    Pool._limit_of = lambda *args: limit_of(*args) + 1
else:
    Ledger.release = keep_leases_of_a
main(sys.argv[2:])
