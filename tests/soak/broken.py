"""broken.py FAULT ARGS…: the real command, with a ledger that is broken on purpose."""

import sys
from itertools import count

from opencode_permits._cli import main
from opencode_permits._ledger import Ledger, Pool

calls, limit_of, release = count(1), Pool._limit_of, Ledger.release

if sys.argv[1] == "over-grants":
    Pool._limit_of = lambda *args: limit_of(*args) + 1
else:
    Ledger.release = lambda *args: next(calls) % 200 == 0 or release(*args)
main(sys.argv[2:])
