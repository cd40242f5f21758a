"""hog.py FILE MEGABYTES SECONDS [MODE…]: takes memory, and logs its start and end as work.py does.

FILE is in a probe's folder, and names the run. By MODE, it is `held` until it is let go, idles and
grows `late`, `spins` until it has had SECONDS of CPU time, or `forks` workers that share its pages.
With `rate=N` it grows by N MB a second, and logs each size in FILE.size. It may be `deaf` to TERM.
If it is not cut short, it leaves FILE.done.
"""

import os
import signal
import sys
import time

from work import work

file, megabytes, seconds, *modes = sys.argv[1:]


def grow(rate):
    chunks = []
    with open(f"{file}.size", "w", buffering=1) as sizes:  # noqa: PTH123
        while 10 * len(chunks) < int(megabytes):
            due = time.monotonic() + 10 / rate
            chunks.append(b"x" * 10**7)
            print(10 * len(chunks), os.getpid(), file=sizes)
            time.sleep(max(due - time.monotonic(), 0))
    return chunks


def run():
    if "late" in modes:
        time.sleep(2)
    signal.signal(signal.SIGTERM, signal.SIG_IGN if "deaf" in modes else lambda *_: sys.exit(143))
    rates = [int(mode[5:]) for mode in modes if mode.startswith("rate=")]
    ballast = grow(rates[0]) if rates else b"x" * (int(megabytes) * 10**6)
    for _ in range(4 * ("forks" in modes)):
        if os.fork() == 0:
            time.sleep(float(seconds))
            os._exit(0)
    while "spins" in modes and time.process_time() < float(seconds):
        pass
    return ballast


work(*os.path.split(file), 0 if "spins" in modes else float(seconds), "held" in modes, run)
open(f"{file}.done", "w").close()  # noqa: PTH123
