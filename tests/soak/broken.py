"""broken.py FAULT ARGS…: the real command, with a ledger that is broken on purpose."""

import sys
from itertools import count

from opencode_permits._cli import main
from opencode_permits._ledger import Ledger, Pool

calls, fits, release = count(1), Pool._fits, Ledger.release

if sys.argv[1] == "over-grants":
    Pool._fits = lambda *args: fits(*args) or next(calls) % 200 == 0
else:
    Ledger.release = lambda *args: next(calls) % 200 == 0 or release(*args)
main(sys.argv[2:])
